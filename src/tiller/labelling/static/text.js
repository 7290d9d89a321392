// Prompts and replies as their reader would see them. The raw text is there too, for the switch to show.
import { callInWords } from "./calls.js";
import { make } from "./common/dom.js";

export function promptCard({ prompt, prompt_markdown: trees, tools, sides }) {
  if (!prompt) return null;
  const turns = typeof prompt === "string" ? [{ role: "prompt", content: prompt }] : prompt;
  const parts = turns.flatMap((turn, at) => [
    make("h2", {}, speaker(turn)),
    ...message({ ...turn, markdown: trees[at] }, ""),
  ]);
  const names = tools?.map((tool) => tool.function?.name ?? tool.type).join(", ");
  const offered = tools && folded(`Tools: ${names}`, JSON.stringify(tools, null, 2));
  const parting = sides?.length > 1 && isAnEpisode({ prompt, sides }) && make("p", { className: "parting" }, "They are the same up to here, and part at the next turn.");
  return make("section", { className: "card prompt" }, offered, ...parts, parting);
}

export const isAnEpisode = ({ prompt, sides }) => sides.some((side) => side.earlier) || prompt?.at(-1).role === "tool";

const speaker = ({ role, name }) => (role === "tool" && name ? `Result of ${name}` : role.charAt(0).toUpperCase() + role.slice(1));

export function turnOf(turn, control) {
  const heading = make("div", { className: "speaker" }, make("small", { className: "muted" }, speaker(turn)), control);
  return make("div", { className: `turn ${turn.role === "assistant" ? "" : "heard"}` }, heading, ...message(turn, turn.role === "assistant" ? "reply" : ""));
}

// Its reasoning, its text and its tool calls. A call with no text is not an empty reply.
export function message(fields, className = "reply") {
  const reasoning = fields.reasoning_content ?? fields.reasoning ?? fields.thinking;
  const calls = (fields.tool_calls ?? []).map(callInWords);
  const content = fields.content ?? fields.text;
  const text = Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`).join("") : content;
  const rendered = fields.markdown?.length > 0 && make("div", { className: "markdown" }, ...fields.markdown.map(element));
  return [
    ...(fields.earlier ?? []).map((turn) => turnOf(turn)),
    reasoning && folded("Reasoning", reasoning),
    rendered,
    (text || !calls.length) && make("p", { className: `text ${className} ${rendered ? "source" : ""}`, dir: "auto" }, text),
    ...calls.map((call) => make("pre", { className: "call", dir: "ltr" }, call)),
  ].filter(Boolean);
}

const element = (node) => (typeof node === "string" ? node : make(node[0], node[1], ...node.slice(2).map(element)));

const folded = (title, text) =>
  make("details", {}, make("summary", {}, title), make("p", { className: "text muted", dir: "auto" }, text));
