// What both tabs share: their state, and their way to the server.

export const $ = (id) => document.getElementById(id);
export const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);
export const counted = (count, word) => `${count} ${word}${count === 1 ? "" : "s"}`;
export const UNREACHABLE = "The server does not answer. Start it again with: path-fast demo";
export const WAITING = "Waiting: the model is busy with a puzzle from another tab.";

// All that a tab shows is drawn from its one state, which outlives a reload.
export class Store {
  constructor(name, fresh, draw) {
    Object.assign(this, { name, draw, state: { ...fresh, ...JSON.parse(sessionStorage.getItem(name)) } });
  }

  change(changes) {
    this.draw(Object.assign(this.state, changes));
    sessionStorage.setItem(this.name, JSON.stringify(this.state));
  }

  slider(id) {
    const show = () => ($(id).nextElementSibling.value = $(id).value = this.state[id]);
    $(id).oninput = () => (this.change({ [id]: $(id).valueAsNumber }), show());
    show();
  }
}

// One request at a time. Once it is cancelled or replaced, nothing more is heard of it.
export class Channel {
  cancel() {
    this.latest?.abort();
  }

  // `hear` gets each line of JSON, or {failure} with a sentence.
  async ask(path, query, body, hear) {
    this.cancel();
    const { signal } = (this.latest = new AbortController());
    const tell = (event) => signal.aborted || hear(event);
    try {
      const response = await fetch(`${path}?${new URLSearchParams(query)}`, { method: "POST", body, signal });
      if (!response.ok) return tell({ failure: await response.text() });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let read; !(read = await reader.read()).done; ) {
        const lines = (rest + read.value).split("\n");
        rest = lines.pop();
        lines.forEach((line) => tell(JSON.parse(line)));
      }
      if (rest) tell(JSON.parse(rest));
    } catch {
      tell({ failure: UNREACHABLE });
    }
  }
}

// The arrow keys move the focus between the cells of a square board.
export function moveFocus(event, cells) {
  const side = Math.sqrt(cells.length), at = cells.indexOf(event.target);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -side, ArrowDown: side }[event.key];
  if (!step) return;
  event.preventDefault();
  cells[at + step]?.focus();
}

// Where the columns lie one below the other, a result would be out of sight.
export function reveal(id) {
  if (!matchMedia("(min-width: 1000px)").matches || $(id).getBoundingClientRect().top < 0) $(id).scrollIntoView();
}
