// What an edit changed, word by word, from the longest common subsequence.
import { make } from "./common/dom.js";

const MOST_CELLS = 4_000_000;
const words = (text) => Array.from(new Intl.Segmenter([], { granularity: "word" }).segment(text), (each) => each.segment);

export function changes(before, after) {
  const [old, now] = [words(before), words(after)];
  let [start, end] = [0, 0];
  while (start < Math.min(old.length, now.length) && old[start] === now[start]) start++;
  while (start + end < Math.min(old.length, now.length) && old.at(-1 - end) === now.at(-1 - end)) end++;
  const middle = (all) => all.slice(start, all.length - end);
  const parts = edits(middle(old), middle(now)).map(([tag, text]) => make(tag, {}, text));
  return [old.slice(0, start).join(""), ...parts, old.slice(old.length - end).join("")];
}

function edits(old, now) {
  if (old.length * now.length > MOST_CELLS) return [["del", old.join("")], ["ins", now.join("")]];
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      common[i][j] = old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const runs = [];
  const add = (tag, word) => (runs.at(-1)?.[0] === tag ? (runs.at(-1)[1] += word) : runs.push([tag, word]));
  for (let [i, j] = [0, 0]; i < old.length || j < now.length; ) {
    if (old[i] === now[j]) add("span", old[i++]), j++;
    else if (j === now.length || (i < old.length && common[i + 1][j] >= common[i][j + 1])) add("del", old[i++]);
    else add("ins", now[j++]);
  }
  return runs;
}
