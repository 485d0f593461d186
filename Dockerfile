FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# torch has a layer of its own, since it is most of the image and rarely changes.
COPY constraints.txt /source/
RUN pip install --constraint /source/constraints.txt torch
COPY . /source
RUN pip install --constraint /source/constraints.txt "/source[s3]"

RUN useradd --uid 10001 --create-home ftml \
    && install --directory --owner ftml /var/lib/ftml /var/lib/ftml/store
USER ftml
WORKDIR /var/lib/ftml
ENV FTML_HOME=/var/lib/ftml

EXPOSE 8000
CMD ["ftml", "serve", "--host", "0.0.0.0"]
