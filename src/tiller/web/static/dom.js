// Strings become text nodes, so nothing that a model or a person wrote is ever read as HTML.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

export function draw(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const byId = (id) => document.getElementById(id);
export const rounded = (number, digits = 3) => String(Number(number.toPrecision(digits)));
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function ago(seconds) {
  const [unit, size] = Object.entries({ day: 86400, hour: 3600, minute: 60 }).find(([, size]) => seconds >= size) ?? [];
  return unit ? `${counted(Math.floor(seconds / size), unit)} ago` : "just now";
}

// It scrolls sideways where it is too wide.
export function table(name, headings, rows) {
  const head = make("thead", {}, make("tr", {}, ...headings.map((heading) => make("th", { scope: "col" }, heading))));
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map((cell) => make("td", {}, cell)))));
  return make("div", { className: "wide", tabIndex: 0, role: "group", ariaLabel: name }, make("table", {}, head, body));
}

export function trouble(message) {
  if (byId("trouble").textContent !== message) byId("trouble").textContent = message;
  byId("trouble").hidden = !message;
}
