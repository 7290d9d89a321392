// Keys and clicks that mean something else to the browser never answer a question.
const TYPING = "textarea, #name, .calls input";
const USES_ARROWS = "input, select, pre, .wide";
const USES_ENTER = "button, summary, select";

// `actionOf` gives what a key does, if anything.
export function onKeys(actionOf) {
  addEventListener("keydown", (event) => {
    const { target } = event;
    if (event.key === "Escape") return target.blur();
    const control = event.ctrlKey || event.metaKey;
    const key = control && event.key === "Enter" ? "Submit" : event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const selects = event.shiftKey || !getSelection().isCollapsed;
    const isTaken =
      control ||
      target.matches(TYPING) ||
      (/^\d$/.test(key) && target.matches("select")) ||
      (key.startsWith("Arrow") && (selects || target.matches(USES_ARROWS))) ||
      (["Enter", " "].includes(key) && target.matches(USES_ENTER));
    const act = !event.altKey && !event.isComposing && (key === "Submit" || !isTaken) && actionOf(key);
    if (!act) return;
    event.preventDefault();
    if (!event.repeat || [",", "."].includes(key)) act();
  });
  // The second click of a double click must not land on the next question, or undo twice.
  const stopASecondClick = (event) => event.detail > 1 && event.target.closest(".answers, .check, #undo") && event.stopPropagation();
  addEventListener("click", stopASecondClick, { capture: true });
}
