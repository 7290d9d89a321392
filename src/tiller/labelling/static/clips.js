// Clips that play side by side, on one clock that counts the environment's steps.
import { counted, draw, make } from "./common/dom.js";
import { request } from "./common/server.js";
import { Traces } from "./traces.js";

const TRACE_STEPS_A_SECOND = 20;
const FEWEST_SECONDS = 2;
const MOST_SECONDS = 10;
const SECONDS_ON_THE_LAST_FRAME = 1;

// The small file is kept, so that an undo needs no server.
export async function loadFilm(side, path) {
  if (!side.film || side.sheet) return;
  side.file ??= await (await request(path)).blob();
  side.sheet = await createImageBitmap(side.file);
}

export function legend(colours = {}) {
  const swatch = (colour) => draw("svg", { "aria-hidden": true }, draw("rect", { width: "100%", height: "100%", fill: `rgb(${colour})` }));
  const entries = Object.entries(colours).map(([name, colour]) => make("span", {}, swatch(colour), name));
  return entries.length > 0 && make("div", { className: "legend" }, ...entries);
}

const strideOf = ({ film, steps }) => (film ? (film.stride ?? Math.ceil(steps / (film.frames - 1))) : 1);

class Film {
  constructor(side) {
    this.side = side;
    const { film, sheet, steps } = side;
    const size = { width: sheet.width / film.across, height: sheet.height / Math.ceil(film.frames / film.across) };
    this.canvas = make("canvas", { role: "img", ariaLabel: `A clip of ${counted(steps, "step")}`, ...size });
    this.step = make("div");
    // Both take up room all the time, so that nothing below them moves.
    const ending = side.ended && make("div", { className: "ending" }, make("span", {}, "The episode ends in this clip"), make("b", {}, "The episode ended"));
    this.element = make("figure", {}, this.canvas, make("figcaption", {}, this.step, ending));
  }

  show(step) {
    const [{ film, sheet, steps, ended }, { width, height }] = [this.side, this.canvas];
    const frame = step >= steps ? film.frames - 1 : Math.floor(step / strideOf(this.side));
    const [x, y] = [(frame % film.across) * width, Math.floor(frame / film.across) * height];
    this.canvas.getContext("2d").drawImage(sheet, x, y, width, height, 0, 0, width, height);
    this.step.textContent = `Step ${Math.min(step, steps)} of ${steps}`;
    this.element.classList.toggle("ended", ended && step >= steps);
  }
}

export class Player {
  #time = 0;
  #shown = -1;
  playing = true;
  speed = 1;

  // `films` has one for each side that has a film, and `traces` shows all the others together.
  constructor(sides, names, ranges) {
    this.films = sides.map((side) => side.film && new Film(side));
    this.traces = sides.some((side) => side.traces) && new Traces(sides, names, ranges);
    this.last = Math.max(...sides.map((side) => side.steps));
    this.stride = Math.min(...sides.map(strideOf));
    this.slider = make("input", { type: "range", min: 0, max: Math.ceil(this.last / this.stride), ariaLabel: "Time" });
    this.slider.oninput = () => this.step(0);
    const natural = sides[0].film ? sides[0].film.frames_a_second * strideOf(sides[0]) : TRACE_STEPS_A_SECOND;
    const stepsASecond = Math.max(Math.min(natural, this.last / FEWEST_SECONDS), this.last / MOST_SECONDS);
    let before = null;
    const tick = (now) => {
      if (!(this.traces || this.films[0]).element.isConnected) return;
      const rate = stepsASecond * this.speed;
      if (this.playing) this.#time += (Math.min(now - (before ?? now), 100) / 1000) * rate;
      if (this.playing && this.#time > this.last + SECONDS_ON_THE_LAST_FRAME * rate) this.#time = 0;
      before = now;
      this.#draw();
      requestAnimationFrame(tick);
    };
    this.#draw();
    requestAnimationFrame(tick);
  }

  step(frames) {
    this.playing = false;
    this.#time = Math.max(0, Math.min((Number(this.slider.value) + frames) * this.stride, this.last));
    this.#draw();
  }

  #draw() {
    const step = this.#time >= this.last ? this.last : Math.floor(this.#time / this.stride) * this.stride;
    if (step === this.#shown) return;
    this.#shown = step;
    Object.assign(this.slider, { value: Math.ceil(step / this.stride), ariaValueText: `Step ${step}` });
    for (const part of [...this.films, this.traces]) if (part) part.show(step);
  }
}
