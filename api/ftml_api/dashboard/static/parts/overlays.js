// What lies over the page: dialogs, menus, explanations and messages.

import { offline, tokenWanted } from "../core/api.js";
import { shared } from "../core/shared.js";
import { html, useId, useLayoutEffect, useRef } from "../vendor/preact.js";

const [message, question, meaning] = [shared(null), shared(null), shared({})];

/** Show a message until it is dismissed or the next action starts. Null clears it. */
export const announce = (content, tone) => message.set(content && { content, tone });

export function Dialog({ title, onClose, children }) {
  const [node, id] = [useRef(), useId()];
  useLayoutEffect(() => {
    const dialog = node.current;
    dialog.showModal();
    return () => dialog.close(); // This gives the focus back.
  }, []);
  const closed = ({ target }) => target.isConnected && (onClose ? onClose() : target.showModal());
  return html`<dialog ref=${node} aria-labelledby=${id} onClose=${closed}>
    <div class="stack"><h2 id=${id}>${title}</h2>${children}</div>
  </dialog>`;
}

/** The text of the button pressed, or nothing. `buttons` maps texts to classes, the safe first. */
export const ask = (title, content, buttons) =>
  new Promise((answer) => question.set({ title, content, buttons, answer })).finally(() =>
    question.set(null),
  );

export const dismissQuestion = () => question.get()?.answer();

export const confirmed = async (title, loss, verb = "Delete") =>
  verb === (await ask(title, `${loss} This cannot be undone.`, { Keep: "", [verb]: "danger" }));

export function Menu({ label, children }) {
  const id = useId();
  return html`<button type="button" class="opens" popovertarget=${id}>${label}</button>
    <div id=${id} popover="auto" class="menu">${children}</div>`;
}

/** A word that explains itself when it is pressed. */
export function Term({ means, children }) {
  function explain({ currentTarget: source }) {
    meaning.set({ term: source.textContent, means });
    const popover = document.getElementById("meaning");
    popover.togglePopover(false);
    popover.showPopover({ source });
  }
  if (!means) return children;
  return html`<button type="button" class="term" title=${means} onClick=${explain}>
    ${children}
  </button>`;
}

function TokenDialog({ wrong, answer }) {
  function submit(event) {
    event.preventDefault();
    answer(event.target.token.value.trim());
  }
  return html`<${Dialog} title="This server needs a token">
    <p class="muted">
      Open the link that <code>ftml serve</code> printed, or enter your token.
      Beside the server, <code>ftml token</code> prints one.
    </p>
    <form class="stack" onSubmit=${submit}>
      <label class="field">Token
        <input name="token" type="password" required pattern="\\s*[!-~]+\\s*" autocomplete="off" />
      </label>
      ${wrong && html`<p class="error" role="alert">That is not the token.</p>`}
      <div class="actions"><button class="primary">Continue</button></div>
    </form>
  <//>`;
}

function Question({ title, content, buttons, answer }) {
  const button = ([text, look]) =>
    html`<button class=${look} onClick=${() => answer(text)}>${text}</button>`;
  return html`<${Dialog} title=${title} onClose=${answer}>
    <div class="muted">${content}</div>
    <div class="actions">${Object.entries(buttons).map(button)}</div>
  <//>`;
}

export function Overlays() {
  const [said, asked, token] = [message.use(), question.use(), tokenWanted.use()];
  const { term, means } = meaning.use();
  return html`
    <div class="messages" role="alert">
      ${offline.use() && html`<p class="notice bad">The server cannot be reached. Trying again…</p>`}
      ${said && html`<p class="notice ${said.tone}">
        <span>${said.content}</span>
        <button class="small" onClick=${() => announce(null)}>Dismiss</button>
      </p>`}
    </div>
    <div id="meaning" popover="auto" role="status"><strong>${term}</strong><p>${means}</p></div>
    ${asked && html`<${Question} ...${asked} />`}
    ${token && html`<${TokenDialog} key=${token} ...${token} />`}`;
}
