# The image for CPUs. `--build-arg DEVICE=cuda` gives the one for NVIDIA GPUs.
ARG DEVICE=cpu

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
COPY constraints.txt /source/

# torch has a layer of its own, since it is most of the image and rarely changes.
FROM base AS cpu
ENV EXTRAS=s3
# The usual build of torch brings gigabytes of CUDA. This one's dependencies come with ftml's.
RUN pip install --constraint /source/constraints.txt --no-deps \
    --index-url https://download.pytorch.org/whl/cpu torch

FROM base AS cuda
ENV EXTRAS=s3,cuda
RUN pip install --constraint /source/constraints.txt torch

FROM ${DEVICE}
COPY . /source
RUN pip install --constraint /source/constraints.txt "/source[${EXTRAS}]"

RUN useradd --uid 10001 --create-home ftml \
    && install --directory --owner ftml --mode 700 /var/lib/ftml /var/lib/ftml/store
USER ftml
WORKDIR /var/lib/ftml
ENV FTML_HOME=/var/lib/ftml

EXPOSE 8000
CMD ["ftml", "serve", "--host", "0.0.0.0"]
