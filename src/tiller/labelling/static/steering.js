// A person at the controls of a grid. The server makes the moves and draws them.
import { legend } from "./clips.js";
import { counted, make } from "./common/dom.js";
import { ask, causeOf } from "./common/server.js";

const REFUSED = 422;
const MOVES = { Up: [3, "↑"], Left: [1, "←"], Right: [0, "→"], Down: [2, "↓"] };

export function steering(form, title, mostSteps) {
  const { question } = form;
  const actions = form.draft.actions ?? [];
  const [picture, steps, key] = [make("img", { className: "grid", alt: "The grid" }), make("h2", {}, "Your steps"), make("div")];
  let latest = 0;
  const show = (seen) => {
    picture.src = seen.picture;
    steps.textContent = `Your steps: ${seen.steps}${seen.ended || seen.steps === mostSteps ? ", done" : ""}`;
    if (mostSteps === Infinity) key.replaceChildren(legend(seen.legend));
  };
  const refresh = async () => {
    const mine = ++latest;
    const seen = await ask("steer", { ticket: question.ticket, actions }).catch((error) => error);
    if (mine !== latest) return;
    if (seen.status === REFUSED) return form.check(causeOf(seen));
    if (seen instanceof Error) return void setTimeout(() => picture.isConnected && refresh(), 1000);
    actions.length = seen.steps;
    show((question.steered = seen));
  };
  const changed = () => (form.changed({ actions }), refresh());
  const arrows = Object.entries(MOVES).map(([way, [action, arrow]]) => {
    const move = (form.keys[`Arrow${way}`] = () => actions.length < mostSteps && (actions.push(action), changed()));
    const button = Object.assign(form.button(arrow, [], move), { ariaLabel: way });
    button.style.gridArea = way.toLowerCase();
    return button;
  });
  const save = () => {
    if (actions.length === 0) return form.check("Take a step first, or skip it.");
    const isSame = mostSteps < Infinity && question.steered?.unchanged && question.steered.steps === actions.length;
    if (isSame) return form.check("The clip takes these very steps. If nothing is wrong, skip it.");
    form.send({ actions }, `A path of ${counted(actions.length, "step")}`);
  };
  const parts = mostSteps < Infinity ? form.one() : [make("div", { className: "sides" }), key];
  parts[0].append(make("section", { className: "card steering" }, steps, picture, make("div", { className: "cross" }, ...arrows)));
  if (question.steered) show(question.steered); // after an undo, even with no server
  refresh();
  const back = form.button("Step back", ["Backspace"], () => (actions.pop(), changed()));
  return { title, parts, isPinned: true, actions: [form.button("Save", ["Enter"], save, "primary"), back] };
}
