// A small chart for each observation, with every clip on the same axes.
import { counted, draw, make, rounded } from "./common/dom.js";

const [RIGHT, TOP, BOTTOM] = [232, 6, 86];
const WIDTH_OF_A_DIGIT = 7.5;

// With enough digits to tell apart the values on its axis, such as 1000.1 and 1000.3.
function onAxis(value, [low, high]) {
  const shared = Math.floor(Math.log10(Math.max(-low, high) / (high - low)));
  return rounded(value, Math.min(3 + Math.max(shared + Math.sign(shared), 0), 15));
}

export class Traces {
  constructor(sides, names, ranges) {
    this.clips = sides.map((side, at) => ({ ...side, name: names[at], className: `side-${at}` })).filter((clip) => clip.traces);
    this.last = Math.max(...this.clips.map((clip) => clip.steps));
    this.left = 10 + WIDTH_OF_A_DIGIT * Math.max(4, ...ranges.flatMap((range) => range.map((end) => onAxis(end, range).length)));
    this.charts = ranges.map((range, row) => this.#chart(range, row));
    this.now = make("b");
    const key = make("div", { className: "legend" }, this.now, ...this.clips.map(keyTo));
    const { size } = this.clips[0];
    const rest = size > ranges.length && make("p", { className: "muted" }, `These are the first ${ranges.length} of ${size} observations.`);
    const charts = make("div", { className: "traces", tabIndex: 0, role: "group", ariaLabel: "Observations" });
    charts.append(...this.charts.map((chart) => chart.figure));
    this.element = make("div", {}, key, charts, rest);
  }

  show(step) {
    this.now.textContent = `Step ${step} of ${this.last}`;
    this.charts.forEach(({ cursor, values, range }, row) => {
      cursor.setAttribute("d", `M${this.#x(step)},${TOP}V${BOTTOM}`);
      this.clips.forEach((clip, at) => (values[at].textContent = step > clip.steps ? "" : onAxis(clip.traces[row][step], range)));
    });
  }

  #x(step) {
    return this.left + (step / this.last) * (RIGHT - this.left);
  }

  #chart(range, row) {
    const [{ left }, [low, high]] = [this, range];
    const [lowest, highest] = range.map((end) => onAxis(end, range));
    const y = (value) => BOTTOM - ((value - low) / (high - low)) * (BOTTOM - TOP);
    const label = (text, x, y, anchor) => draw("text", { x, y, "text-anchor": anchor }, text);
    const lines = this.clips.flatMap(({ traces, steps, ended, className }) => {
      const points = traces[row].map((value, step) => `${this.#x(step)},${y(value)}`).join(" ");
      const end = draw("circle", { cx: this.#x(steps), cy: y(traces[row][steps]), r: ended ? 4 : 0, fill: "currentColor", class: className });
      return [draw("polyline", { points, class: `trace ${className}` }), end];
    });
    const cursor = draw("path", { class: "cursor" });
    const svg = draw(
      "svg",
      { viewBox: "0 0 240 104", role: "img", "aria-label": `Observation ${row}, on an axis from ${lowest} to ${highest}` },
      draw("path", { class: "zero", d: low < 0 && high > 0 ? `M${left},${y(0)}H${RIGHT}` : "" }),
      draw("path", { class: "axis", d: `M${left},${TOP}V${BOTTOM}H${RIGHT}` }),
      label(highest, left - 4, TOP + 6, "end"),
      label(lowest, left - 4, BOTTOM, "end"),
      label("0", left, BOTTOM + 14, "start"),
      label(counted(this.last, "step"), RIGHT, BOTTOM + 14, "end"),
      ...lines,
      cursor,
    );
    const values = this.clips.map(({ className }) => make("b", { className }));
    const caption = make("figcaption", {}, `Observation ${row}`, make("span", {}, ...values.flatMap((value) => [" ", value])));
    return { cursor, values, range, figure: make("figure", {}, caption, svg) };
  }
}

function keyTo({ name, steps, ended, className }) {
  const line = draw("svg", { "aria-hidden": true }, draw("line", { x2: "100%", y1: "50%", y2: "50%", class: `trace ${className}` }));
  return make("span", {}, line, make("b", { className }, name), ended && make("b", {}, `: the episode ends at step ${steps}`));
}
