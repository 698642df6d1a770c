// One reply, as it arrives.

import { element, update } from "./elements.js";
import { renderMarkdown } from "./markdown.js";

export class Reply {
  text = "";
  reasoning = "";
  tokens = 0;
  ending = "";

  constructor(model) {
    this.model = model;
    this.thoughts = element("div", { dir: "auto" });
    this.summary = element("summary");
    this.details = element("details", { hidden: true }, [this.summary, this.thoughts]);
    this.answer = element("div", { className: "answer" });
    this.footer = element("footer");
    this.node = element("article", { className: "assistant" }, [this.details, this.answer, this.footer]);
    this.node.setAttribute("aria-busy", "true");
  }

  // Until the usage comes, a chunk counts as one token.
  add({ choices: [choice], usage }) {
    if (usage) this.tokens = usage.completion_tokens;
    if (!choice) return;
    this.lastTime = performance.now();
    this.firstTime ??= this.lastTime;
    const { content = "", reasoning_content: reasoning = "" } = choice.delta;
    this.text += content;
    this.reasoning += reasoning;
    if (content || reasoning) this.tokens++;
    if (choice.finish_reason === "length") this.ending = "cut off at the length limit";
  }

  finish() {
    this.isFinished = true;
    this.node.removeAttribute("aria-busy");
  }

  // The speed leaves out the time before the first token.
  figures() {
    const seconds = (this.lastTime - this.firstTime) / 1000;
    const speed = seconds > 0 && this.tokens > 1 && `${((this.tokens - 1) / seconds).toFixed(1)} tokens/s`;
    const count = `${this.tokens} ${this.tokens === 1 ? "token" : "tokens"}`;
    return [this.model, count, speed, this.ending].filter(Boolean).join(" · ");
  }

  draw() {
    this.details.hidden = !this.reasoning;
    update(this.summary, [new Text(this.text || this.isFinished ? "Reasoning" : "Reasoning…")]);
    update(this.thoughts, [new Text(this.reasoning)]);
    update(this.answer, renderMarkdown(this.text));
    this.footer.textContent = this.figures();
  }

  message() {
    return { role: "assistant", content: this.text, reasoning_content: this.reasoning };
  }
}
