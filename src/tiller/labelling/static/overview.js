// The lead's page. It reserves no question.
import { ago, byId, counted, make, rounded, table, trouble } from "./common/dom.js";
import { ask, causeOf } from "./common/server.js";

const MILLISECONDS_BETWEEN_LOOKS = 3000;
const GOOD_ON_KNOWN = 0.8;
let [search, labellersShown] = [{}, ""];

const since = (time) => (time ? ago(Date.now() / 1000 - time) : "–");
const lines = (pairs) => make("dl", {}, ...pairs.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
const button = (label, name, act) => make("button", { className: "small", ariaLabel: `${label}: ${name}`, onclick: guarded(act) }, label);

function guarded(act) {
  return (event) => (event?.preventDefault(), act(event).catch((error) => trouble(causeOf(error))));
}

function share(figure, isOff = () => false) {
  if (!figure) return "–";
  const off = isOff(...figure.interval);
  const percent = make("span", { className: off ? "flag" : "" }, `${off ? "⚠ " : ""}${Math.round(100 * figure.share)}%`);
  return make("span", {}, percent, make("small", { className: "muted" }, ` of ${figure.of}`));
}

// Each is the key of a labeller's figure, its heading, and how to show it. One that nobody has is left out.
const COLUMNS = [
  ["name", "Name", (name) => make("b", {}, name)],
  ["answers", "Answers", String],
  ["skips", "Skips", String],
  ["holding", "In hand", String],
  ["seconds", "Pace", (seconds) => (seconds === null ? "–" : `${rounded(Number(seconds.toFixed(1)))} s`)],
  ["agreement", "Agreement", share],
  ["known", "Right on known", (figure) => share(figure, (_, high) => high < GOOD_ON_KNOWN)],
  ["picks_a", "Picks A", (figure) => share(figure, (low, high) => low > 0.5 || high < 0.5)],
  ["picks_longer", "Picks the longer", share],
  ["ties", "Ties", share],
  ["says_good", "Says good", share],
  ["mean_rating", "Mean rating", (mean) => mean?.toFixed(1) ?? "–"],
  ["last_answer", "Last answer", since],
];

function showCounts({ answered, goal, done, skipped, set_aside: setAside, finished }, labellers) {
  byId("title").textContent = finished || answered === goal ? "The job is finished" : "Overview";
  const counts = [
    [answered, goal === null ? "answers" : `of ${counted(goal, "answer")}`],
    goal !== null && [goal - answered, "left to answer"],
    [done, "questions done"],
    [skipped, "skipped, and waiting for someone else"],
    setAside > 0 && [setAside, "set aside after several skips"],
    [labellers.reduce((sum, each) => sum + each.holding, 0), "in labellers’ hands"],
  ];
  const tile = ([count, words]) => make("div", { className: "card" }, make("b", {}, count.toLocaleString("en")), " ", words);
  byId("counts").replaceChildren(...counts.filter(Boolean).map(tile));
}

function showLabellers(labellers) {
  const columns = COLUMNS.filter(([key]) => labellers.some((each) => each[key] !== null));
  const rows = labellers.map((each) => [...columns.map(([key, , show]) => show(each[key])), linkButtons(each)]);
  const next = rows.length ? table("Labellers", [...columns.map(([, heading]) => heading), "Link"], rows) : make("p", {}, "Nobody has begun.");
  if (next.textContent === labellersShown) return;
  // A keyboard's place and the sideways scroll outlast the redraw.
  const [area, focused] = [byId("labellers"), document.activeElement];
  const [hadFocus, scrolled] = [area.contains(focused), area.firstChild?.scrollLeft];
  area.replaceChildren(next);
  [labellersShown, next.scrollLeft] = [next.textContent, scrolled];
  if (hadFocus) ([...next.querySelectorAll("button")].find((each) => each.ariaLabel === focused.ariaLabel) ?? next).focus({ preventScroll: true });
  const listed = [...byId("whose").options].map((option) => option.value);
  byId("whose").append(...labellers.filter(({ name }) => !listed.includes(name)).map(({ name }) => make("option", { value: name }, name)));
}

function linkButtons({ name, link }) {
  const revoke = async () => {
    if (!confirm(`Revoke the link of ${name}? Their answers stay.`)) return;
    await ask("lead/revoke", { labeller: name });
    await look();
  };
  const issue = button(link ? "New link" : "Make a link", name, () => makeLink(name));
  return make("span", {}, issue, link === "active" ? button("Revoke", name, revoke) : link && make("span", { className: "flag" }, "Revoked"));
}

async function makeLink(name) {
  if (!confirm(`From now on, only the new link will answer as ${name}.`)) return;
  const { token } = await ask("lead/link", { labeller: name });
  const link = make("input", { readOnly: true, value: new URL(`./#token=${token}`, location), ariaLabel: `The link for ${name}` });
  byId("link").replaceChildren(make("p", {}, `Send this to ${name}. It is shown only now.`), link);
  link.focus();
  link.select();
  await look();
}

function showDisputes(disputed) {
  const entry = ({ prompt, sides, votes }) => {
    const shown = sides.map((text, at) => [sides.length > 1 ? "ABCD"[at] : "shown", text]);
    const said = Object.entries(votes).map(([verdict, names]) => [verdict, make("b", {}, names.join(", "))]);
    return make("li", {}, make("div", {}, lines([...(prompt ? [["prompt", prompt]] : []), ...shown])), make("div", {}, lines(said)));
  };
  const next = disputed.length ? make("ul", {}, ...disputed.map(entry)) : make("p", {}, "No two people have disagreed on a question.");
  if (next.textContent !== byId("disputed").textContent) byId("disputed").replaceChildren(next);
}

async function showAnswers(anew) {
  if (anew) search = { words: byId("words").value.trim(), labeller: byId("whose").value };
  const offset = anew ? 0 : byId("answers").querySelectorAll("button").length;
  const { answers, more } = await ask("lead/answers", { ...search, offset });
  byId("answers")[anew ? "replaceChildren" : "append"](...answers.map(answerEntry));
  if (anew && answers.length === 0) byId("answers").append(make("li", {}, "No answers found."));
  byId("more").hidden = !more;
}

function answerEntry({ receipt, labeller, time, said, lines: pairs }) {
  const withdraw = button("Withdraw", labeller, async () => {
    if (!confirm(`Withdraw this answer of ${labeller}? Its question will be asked again.`)) return;
    await ask("lead/withdraw", { receipt, labeller });
    const gone = make("span", { className: "flag", tabIndex: -1 }, "Withdrawn");
    withdraw.replaceWith(gone);
    gone.focus();
    await look();
  });
  const heading = [make("b", {}, labeller), ` ${said} `, make("small", { className: "muted" }, since(time))];
  return make("li", {}, make("div", {}, ...heading, lines(pairs)), withdraw);
}

async function look() {
  const { progress, labellers, disputed, store } = await ask("lead/overview");
  byId("store").textContent = store;
  showCounts(progress, labellers);
  showLabellers(labellers);
  showDisputes(disputed);
  trouble("");
}

// A large store takes a while to read, and the labellers' requests come first.
async function keepLooking() {
  const began = Date.now();
  await guarded(look)();
  setTimeout(keepLooking, MILLISECONDS_BETWEEN_LOOKS + 20 * Math.min(Date.now() - began, 3000));
}

byId("inviting").onsubmit = guarded(() => makeLink(byId("invited").value.trim()));
byId("searching").onsubmit = byId("whose").onchange = guarded(() => showAnswers(true));
byId("more").onclick = guarded(() => showAnswers(false));
keepLooking();
guarded(() => showAnswers(true))();
