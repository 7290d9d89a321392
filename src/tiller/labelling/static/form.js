// The parts from which every kind of question is built, and the keys that work them.
import { legend, Player } from "./clips.js";
import { make } from "./common/dom.js";
import { isAnEpisode, message, turnOf } from "./text.js";

const KEY_NAMES = { Backspace: "⌫", " ": "Space", Submit: "Ctrl+Enter" };
const SPEEDS = { "¼×": 0.25, "½×": 0.5, "1×": 1, "2×": 2, "4×": 4 };

export class Form {
  keys = {};
  note = make("div");

  // `send` takes the answer and a few words for it. `draft` is the answer so far, which `remember` stores.
  constructor(question, send, remember) {
    Object.assign(this, { question, remember, draft: (question.draft ??= {}), isText: "text" in question.sides[0] });
    this.isEpisode = this.isText && !["correction", "demonstration"].includes(question.kind) && isAnEpisode(question);
    this.noun = this.isEpisode ? "episode" : this.isText ? "reply" : "clip";
    this.send = (answer, words) => send({ ...answer, ...(this.draft.wrong?.some(Boolean) && { wrong_turns: this.draft.wrong }) }, words);
  }

  // The first of its keys is shown.
  button(label, keys, act, className = "") {
    for (const key of keys) this.keys[key] = act;
    const name = keys.length > 0 && (KEY_NAMES[keys[0]] ?? keys[0].replace(/^./, (letter) => letter.toUpperCase()));
    const hint = name && make("kbd", { className: keys[0] === "Submit" ? "always" : "" }, name);
    const button = make("button", { className }, label, hint);
    button.onclick = (event) => {
      if (event.detail) button.blur(); // or Enter would press it again
      act();
    };
    return button;
  }

  // Says why the answer was not saved. With `anyway`, it can still be, by another key than the one that tried.
  check(words, anyway) {
    delete this.keys.y;
    const confirm = anyway && this.button("Save anyway", ["y"], anyway, "small");
    const check = make("p", { className: "check", role: "alert", tabIndex: -1 }, words, confirm);
    this.note.replaceChildren(check);
    if (anyway) check.focus();
    check.scrollIntoView({ block: "nearest" });
  }

  changed(draft) {
    Object.assign(this.draft, draft);
    this.note.replaceChildren();
    delete this.keys.y;
    this.remember();
  }

  rawSwitch() {
    const set = (raw) => {
      document.body.classList.toggle("raw", raw);
      button.ariaPressed = String(raw);
      localStorage.setItem("tiller raw", raw);
    };
    const button = this.button("Raw text", ["r"], () => set(button.ariaPressed !== "true"), "small");
    set(localStorage.getItem("tiller raw") === "true");
    return button;
  }

  sides(names) {
    const { sides, ranges } = this.question;
    const card = (at, ...body) => make("section", { className: "card" }, make("h2", {}, names[at]), ...body);
    if (this.isText) return [make("div", { className: "sides" }, ...sides.map((side, at) => card(at, ...(this.isEpisode ? this.#episode(side, at) : message(side)))))];
    const { films, traces } = (this.player = new Player(sides, names, ranges));
    const areWide = films.some((film) => film && film.canvas.width > 1.7 * film.canvas.height); // as several cameras are
    const row = make("div", { className: `sides clips ${areWide ? "panoramas" : ""}` }, ...films.map((film, at) => film && card(at, film.element)));
    return [row, legend(sides[0].film?.legend), this.#transport(), traces && make("section", { className: "card" }, traces.element)];
  }

  one() {
    return this.sides([this.isEpisode ? "Episode" : this.isText ? "Reply" : "Clip"]);
  }

  // Returns the parts to show, and a way to call `onInput` again. `save` gets the text, and what the box began with.
  writing(placeholder, start, save, onInput = () => {}) {
    const box = make("textarea", { placeholder, ariaLabel: placeholder, dir: "auto", value: start });
    const [frame, untouched] = [make("div", { className: "box" }, box), box.value]; // a box changes line endings
    const refresh = () => onInput((frame.dataset.text = box.value), untouched);
    box.value = this.draft.text ?? start;
    box.oninput = () => (this.changed({ text: box.value }), refresh());
    refresh();
    this.keys.Enter = () => box.focus();
    const hint = make("p", { className: "typing" }, "Esc leaves the box, so that the other keys work. Enter comes back.");
    return { parts: [frame, hint], refresh, save: this.button("Save", ["Submit"], () => save(box.value, untouched), "primary") };
  }

  // Each of the assistant's turns can be marked as the one that went wrong. They are numbered from the conversation's start.
  #episode({ earlier = [], ...last }, side) {
    const { prompt, sides } = this.question;
    const isSilent = last.weight === 0 && !last.text && !last.tool_calls; // the environment had the last word
    const buttons = new Map();
    const refresh = () => buttons.forEach((button, number) => (button.ariaPressed = String(this.draft.wrong?.[side] === number)));
    const mark = (number) => {
      const wrong = sides.map((_, at) => this.draft.wrong?.[at] ?? null);
      wrong[side] = wrong[side] === number ? null : number;
      this.changed({ wrong });
      refresh();
    };
    const turns = [...earlier, ...(isSilent ? [] : [{ ...last, role: "assistant" }])].map((turn, at) => {
      const number = prompt.length + at + 1;
      if (turn.role === "assistant") buttons.set(number, this.button("Went wrong here", [], () => mark(number), "small"));
      return turnOf(turn, buttons.get(number));
    });
    refresh();
    return turns;
  }

  #transport() {
    const { player } = this;
    player.speed = Number(localStorage.getItem("tiller speed") ?? 1);
    const options = Object.entries(SPEEDS).map(([name, value]) => make("option", { value, selected: value === player.speed }, name));
    const speed = make("select", { ariaLabel: "Speed" }, ...options);
    speed.onchange = () => localStorage.setItem("tiller speed", (player.speed = Number(speed.value)));
    player.slider.onpointerdown = () => player.step(0);
    return make(
      "div",
      { className: "transport" },
      this.button("Play or pause", [" "], () => (player.playing = !player.playing), "small"),
      this.button("Back", [","], () => player.step(-1), "small"),
      this.button("Forward", ["."], () => player.step(1), "small"),
      player.slider,
      speed,
    );
  }
}
