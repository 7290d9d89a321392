// What the policy of a running loop does now, and its curves.
import { loadFilm, Player } from "./clips.js";
import { byId, draw, make, rounded } from "./common/dom.js";
import { ask } from "./common/server.js";

let revision = 0;

function curve([title, points]) {
  const share = (axis) => {
    const values = points.map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return values.map((value) => (high > low ? (100 * (value - low)) / (high - low) : 50));
  };
  const [xs, ys] = [share(0), share(1)];
  const line = draw("polyline", { class: "trace side-0", points: xs.map((x, at) => `${x},${100 - ys[at]}`).join(" ") });
  const svg = draw("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, line);
  const latest = make("b", {}, rounded(points.at(-1)[1]));
  return make("figure", {}, make("figcaption", {}, title, latest), points.length > 1 && svg);
}

function sample(side) {
  if (!("text" in side)) {
    const { films, traces } = new Player([side], ["An episode"], side.ranges);
    return (traces || films[0]).element;
  }
  const opening = typeof side.prompt === "string" ? side.prompt : `${side.prompt.at(-1).content}\n`;
  return make("p", { className: "text", dir: "auto" }, make("span", { className: "muted" }, opening), side.text);
}

export async function showLive(progress) {
  byId("live").hidden = !progress.revision;
  const state = progress.finished ? "Training is over" : progress.state;
  if (byId("state").textContent !== state) byId("state").textContent = state;
  if (progress.revision === revision) return;
  const { curves, samples } = await ask("live");
  await Promise.all(samples.map((side) => loadFilm(side, "live/film")));
  byId("samples").replaceChildren(...samples.map(sample));
  byId("curves").replaceChildren(...Object.entries(curves).map(curve));
  revision = progress.revision;
}
