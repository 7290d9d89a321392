// The tool calls of a reply that is being written. Each can be edited or removed, and more can be added.
import { make } from "./common/dom.js";

export const callInWords = ({ function: call }) => `Calls ${call.name}(${call.arguments})`;

function isAnObject(json) {
  try {
    return JSON.parse(json)?.constructor === Object;
  } catch {
    return false;
  }
}

export class CallEditor {
  #list = make("div");

  // It is shown only where the reply calls a tool, or could.
  constructor(form, original, onChange) {
    const offered = (form.question.tools ?? []).map((tool) => tool.function?.name).filter(Boolean);
    Object.assign(this, { original, calls: structuredClone(form.draft.calls ?? original) });
    this.changed = () => (form.changed({ calls: this.calls }), onChange());
    const add = form.button("Add a call", [], () => {
      this.calls.push({ type: "function", function: { name: offered[0] ?? "", arguments: "{}" } });
      this.changed();
      this.#list.append(this.#row(this.calls.at(-1), add));
      this.#list.lastChild.querySelector("input").focus();
    }, "small");
    this.#list.append(...this.calls.map((call) => this.#row(call, add)));
    const names = make("datalist", { id: "tools" }, ...offered.map((value) => make("option", { value })));
    this.element = original.length + offered.length > 0 && make("section", { className: "card calls" }, make("h2", {}, "Tool calls"), this.#list, add, names);
  }

  get isChanged() {
    return JSON.stringify(this.calls) !== JSON.stringify(this.original);
  }

  // Why they cannot be saved, if they cannot. A call that is left as the model made it may be anything.
  get fault() {
    const edited = this.calls.filter((call) => !this.original.some((each) => callInWords(each) === callInWords(call)));
    if (edited.some(({ function: call }) => !call.name.trim())) return "A call needs the name of its tool.";
    const broken = edited.find(({ function: call }) => !isAnObject(call.arguments));
    return broken && `The arguments of ${broken.function.name} should be a JSON object, such as {"city": "Oslo"}.`;
  }

  #row(call, add) {
    const field = (tag, key, ariaLabel) => {
      const box = make(tag, { value: call.function[key], ariaLabel, placeholder: ariaLabel, spellcheck: false, dir: "ltr" });
      box.oninput = () => ((call.function[key] = box.value.toWellFormed()), this.changed());
      return box;
    };
    const remove = make("button", { className: "small" }, "Remove");
    const row = make("div", { className: "call" }, field("input", "name", "Tool"), remove, field("textarea", "arguments", "Arguments"));
    row.firstChild.setAttribute("list", "tools");
    remove.onclick = () => {
      this.calls.splice(this.calls.indexOf(call), 1);
      row.remove();
      add.focus();
      this.changed();
    };
    return row;
  }
}
