// The list of runs, and the report on those that are ticked. The address remembers which those are.
import { ago, byId, make, rounded, table, trouble } from "./common/dom.js";
import { ask, causeOf } from "./common/server.js";

const MILLISECONDS_BETWEEN_LOOKS = 2000;
const chosen = new Set(new URLSearchParams(location.search).getAll("run"));
let [listed, reported, drawAfter, isTouched] = ["", "", 0, chosen.size > 0];

function choose(name, isChosen) {
  isChosen ? chosen.add(name) : chosen.delete(name);
  [isTouched, drawAfter, reported] = [true, 0, ""];
  byId("report").replaceChildren(make("p", { className: "muted" }, "Drawing the report…"));
  history.replaceState(null, "", `?${new URLSearchParams([...chosen].map((each) => ["run", each]))}`);
}

function showRuns(runs) {
  const rows = runs.map(({ name, command, state, step, latest, verdict, findings, seconds_idle: idle }) => {
    const box = make("input", { type: "checkbox", value: name, checked: chosen.has(name), onchange: () => choose(name, box.checked) });
    const figure = Object.entries(latest).map(([metric, value]) => `${metric} ${rounded(value)}`).join(", ");
    const found = make("span", { className: "flag" }, findings.join(", ").replaceAll("_", " "));
    return [make("label", {}, box, name), command, state, String(step ?? "–"), figure || "–", verdict ?? "–", findings.length ? found : "None", ago(idle)];
  });
  const headings = ["Run", "Command", "State", "Updates", "Latest", "Verdict", "Findings", "Last wrote"];
  const next = rows.length ? table("Runs", headings, rows) : make("p", {}, "There is no run here yet. One will appear as soon as it starts.");
  if (next.textContent + [...chosen] === listed) return;
  listed = next.textContent + [...chosen];
  const [area, focused] = [byId("runs"), document.activeElement];
  const [hadFocus, { scrollTop, scrollLeft } = {}] = [area.contains(focused), area.firstChild ?? undefined];
  area.replaceChildren(next);
  next.scrollTo(scrollLeft, scrollTop);
  if (hadFocus) ([...next.querySelectorAll("input")].find((box) => box.value === focused.value) ?? next).focus({ preventScroll: true });
}

async function showReport(runs) {
  const state = JSON.stringify(runs.map(({ name, changed, state }) => [name, changed, state]));
  if (state === reported || Date.now() < drawAfter) return;
  const [began, ticked] = [Date.now(), String([...chosen])];
  drawAfter = Infinity;
  try {
    const { html } = runs.length ? await ask("report", { runs: runs.map((run) => run.name) }) : { html: "" };
    if (ticked !== String([...chosen])) return;
    const open = [...byId("report").querySelectorAll("details")].map((details) => details.open);
    byId("report").innerHTML = html; // the report's own template has escaped every text in it
    byId("report").querySelectorAll("details").forEach((details, at) => (details.open = open[at] ?? false));
    reported = state;
  } finally {
    drawAfter &&= Date.now() + 5 * (Date.now() - began); // drawing takes time from the training
  }
}

async function look() {
  try {
    const { folder, runs } = await ask("runs");
    byId("folder").textContent = folder;
    if (!isTouched && runs.length) choose(runs.reduce((a, b) => (b.changed > a.changed ? b : a)).name, true);
    showRuns(runs);
    await showReport([...chosen].flatMap((name) => runs.filter((run) => run.name === name)));
    trouble("");
  } catch (error) {
    trouble(causeOf(error));
  }
  setTimeout(look, MILLISECONDS_BETWEEN_LOOKS);
}

look();
