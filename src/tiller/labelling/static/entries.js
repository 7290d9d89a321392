// The overview's lists, which change while they are being read.
import { make } from "./common/dom.js";

const [MOST_CHARACTERS, MOST_LINES] = [160, 4];

export const lines = (pairs) => make("dl", {}, ...pairs.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));

export function brief(text) {
  const start = [...text.slice(0, 2 * MOST_CHARACTERS)].slice(0, MOST_CHARACTERS).join("").split("\n", MOST_LINES).join("\n");
  return start === text ? text : `${start}…`;
}

// Long texts begin cut short. An entry that is open stays in its list.
export function texts(pairs) {
  const short = pairs.map(([name, text]) => [name, brief(text)]);
  if (short.every(([, text], at) => text === pairs[at][1])) return lines(pairs);
  const toggle = make("button", { className: "small", ariaExpanded: "false" }, "Open in full");
  toggle.onclick = () => {
    const isOpen = toggle.classList.toggle("stays");
    Object.assign(toggle, { ariaExpanded: String(isOpen), textContent: isOpen ? "Close" : "Open in full" });
    toggle.previousSibling.replaceWith(lines(isOpen ? pairs : short));
  };
  return make("div", {}, lines(short), toggle);
}

// `entries` maps a key to a function that makes its entry. One that is there already is left alone, with its focus.
export function update(list, entries) {
  const present = new Map([...list.children].map((entry) => [entry.dataset.key, entry]));
  for (const [key, entry] of present) if (!entries.has(key) && !entry.querySelector(".stays")) entry.remove();
  let previous = null;
  for (const [key, build] of entries) {
    const entry = present.get(key) ?? build();
    entry.dataset.key = key;
    if (!entry.isConnected) previous ? previous.after(entry) : list.prepend(entry);
    previous = entry;
  }
}
