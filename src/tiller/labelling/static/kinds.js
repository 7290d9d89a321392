// One function a kind of question. Each gives a title, the parts to show and the buttons that answer.
import { CallEditor, callInWords } from "./calls.js";
import { changes } from "./changes.js";
import { make } from "./common/dom.js";
import { Form } from "./form.js";
import { steering } from "./steering.js";
import { promptCard } from "./text.js";

export function render(question, send, remember) {
  const form = new Form(question, send, remember);
  const { title, parts, actions, isPinned } = KINDS[question.kind](form, question);
  const skipping = question.kind === "preference" ? "Can’t tell" : "Skip";
  const skip = form.button(skipping, ["s"], () => send({ skip: true }, skipping));
  const element = make(
    "div",
    {},
    make("div", { className: "title" }, make("h1", { tabIndex: -1 }, title), form.isText && form.rawSwitch()),
    form.draft.undone && make("p", { className: "earlier" }, `You undid: ${form.draft.undone}`),
    promptCard(question),
    ...parts,
    form.note,
    make("div", { className: `actions answers ${isPinned ? "pinned" : ""}` }, ...actions, skip),
  );
  Object.assign(element.dataset, { kind: question.kind, ticket: question.ticket });
  return { element, keys: form.keys };
}

function preference(form) {
  const parts = form.sides(["A", "B"]);
  const button = (words, keys, winner, className) => form.button(words, keys, () => form.send({ winner }, words), className);
  const actions = [button("A is better", ["a", "1"], "left", "primary"), button("B is better", ["b", "2"], "right", "primary")];
  // Someone who has paused a clip means the next frame.
  const arrow = (key, frames) => () => (form.player?.playing === false ? form.player.step(frames) : form.keys[key]());
  Object.assign(form.keys, { ArrowLeft: arrow("a", -1), ArrowRight: arrow("b", 1) });
  return { title: `Which ${form.noun} is better?`, parts, actions: [...actions, button("Tie", ["t"], "tie")] };
}

function ranking(form, { sides }) {
  const [names, order] = [sides.map((_, at) => "ABCD"[at]), form.draft.order ?? []];
  const refresh = () =>
    buttons.forEach((button, at) => {
      const place = ["1st", "2nd", "3rd", "4th"][order.indexOf(at)];
      button.firstChild.textContent = place ? `${names[at]} is ${place}` : `Pick ${names[at]}`;
      button.ariaPressed = String(Boolean(place));
    });
  const changed = () => (form.changed({ order }), refresh());
  const pick = (at) => (order.includes(at) ? order.splice(order.indexOf(at), 1) : order.push(at), changed());
  const buttons = names.map((name, at) => form.button(name, [name.toLowerCase(), String(at + 1)], () => pick(at)));
  const save = () =>
    order.length < sides.length
      ? form.check(`Pick all ${sides.length} first.`)
      : form.send({ order }, `Best first: ${order.map((at) => names[at]).join(", ")}`);
  refresh();
  return {
    title: "Pick them in order, best first",
    parts: [...form.sides(names), make("div", { className: "actions" }, ...buttons)],
    actions: [form.button("Save", ["Enter"], save, "primary"), form.button("Take back", ["Backspace"], () => (order.pop(), changed()))],
  };
}

function rating(form, { objectives, scale: [low, high] }) {
  const [names, ratings] = [Object.keys(objectives), new Map(form.draft.ratings)];
  const values = Array.from({ length: high - low + 1 }, (_, at) => low + at);
  let current = 0;
  const send = () => form.send({ ratings: Object.fromEntries(ratings) }, [...ratings].map((each) => each.join(" ")).join(", "));
  const save = () => {
    const missing = names.filter((name) => !ratings.has(name));
    if (missing.length === 0) return send();
    form.check(`You have not rated: ${missing.join(", ")}.`, ratings.size > 0 && send);
  };
  const rate = (row, value) => {
    value ? ratings.set(names[row], value) : ratings.delete(names[row]);
    form.changed({ ratings: [...ratings] });
    move(value ? row + 1 : row);
  };
  const buttons = names.map((_, row) => values.map((value) => form.button(String(value), [], () => rate(row, value))));
  const rows = names.map((name, row) => {
    const label = make("div", {}, make("b", {}, name), make("small", { className: "muted" }, objectives[name]));
    return make("div", { className: "card objective", role: "group", ariaLabel: name }, label, ...buttons[row]);
  });
  const move = (to) => {
    current = Math.max(0, Math.min(to, names.length - 1));
    rows.forEach((element, row) => {
      element.classList.toggle("chosen", row === current);
      values.forEach((value, at) => (buttons[row][at].ariaPressed = String(ratings.get(names[row]) === value)));
    });
  };
  for (const value of values) form.keys[value] = () => rate(current, value);
  const takeBack = () => rate(ratings.has(names[current]) ? current : Math.max(current - 1, 0), null);
  move(ratings.size);
  return {
    title: `Rate this ${form.noun} from ${low} (worst) to ${high} (best)`,
    parts: [...form.one(), ...rows],
    actions: [form.button("Save", ["Enter"], save, "primary"), form.button("Take back", ["Backspace"], takeBack)],
  };
}

function label(form, { review }) {
  const actions = (review ? ["Yes", "Partly", "No"] : ["Good", "Neutral", "Bad"]).map((name, at) => {
    const send = () => form.send({ label: ["good", "neutral", "bad"][at] }, name);
    return form.button(name, [name[0].toLowerCase(), String(at + 1)], send, "primary");
  });
  return { title: review ? "Is this what you wanted?" : `How is this ${form.noun}?`, parts: form.one(), actions };
}

function critique(form) {
  const { parts, save } = form.writing("What is good or bad about it?", "", (text) =>
    text.trim() ? form.send({ text }, `“${text}”`) : form.check("Write something first, or skip it."),
  );
  return { title: `Say what you think of this ${form.noun}`, parts: [...form.one(), ...parts], actions: [save] };
}

function correction(form, { sides: [shown] }) {
  if (!form.isText) return steering(form, "Steer the same steps as they should have gone", shown.steps);
  const edited = make("p", { className: "text", dir: "auto" });
  const card = make("section", { className: "card changes" }, make("h2", {}, "Your changes"), edited);
  const editor = new CallEditor(form, shown.tool_calls ?? [], () => refresh());
  const showChanges = (text, untouched) => {
    const [before, after] = [replyInWords(untouched, editor.original), replyInWords(text, editor.calls)];
    edited.replaceChildren(...(before === after ? ["None yet."] : changes(before, after)));
  };
  const saveText = (text, untouched) =>
    text === untouched && !editor.isChanged
      ? form.check("You have changed nothing. If nothing is wrong, skip it.")
      : saveReply(form, text, untouched, editor);
  const { parts, save, refresh } = form.writing("The reply as it should be", shown.text, saveText, showChanges);
  return { title: "Correct this reply", parts: [...form.one(), ...parts, editor.element, card], actions: [save] };
}

function demonstration(form) {
  if (!form.isText) return steering(form, "Show the way, with the arrow keys", Infinity);
  const editor = new CallEditor(form, [], () => {});
  const { parts, save } = form.writing("Your reply", "", (text) => saveReply(form, text, "", editor));
  return { title: "Write a good reply", parts: [...parts, editor.element], actions: [save] };
}

const replyInWords = (text, calls) => [text, ...calls.map(callInWords)].filter(Boolean).join("\n");

function saveReply(form, text, untouched, { calls, isChanged, fault }) {
  if (fault) return form.check(fault);
  const words = replyInWords(text, calls).trim();
  const send = () => form.send({ text, ...(isChanged && { tool_calls: calls }) }, words ? `“${words}”` : "An empty reply");
  if (!words) return form.check("The reply is empty.", send);
  return text.trim() === untouched.trim() && !isChanged ? form.check("Only the spacing has changed.", send) : send();
}

const KINDS = { preference, ranking, rating, label, critique, correction, demonstration };
