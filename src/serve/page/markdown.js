// The Markdown that models write, as nodes. HTML stays text, and an image is only a link to it.

import { element } from "./elements.js";

const DEEPEST = 12;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER = /^:?-+:?$/;

// The repeats are bounded, so that text with many unclosed marks takes linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?<code>[^`].{0,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>https?:\/\/[^\s<>`]{0,2000}[^\s<>`.,;:!?'")\]*_])/,
    /(?<mark>\*{1,3}|~~|(?<![\p{L}\p{N}_])_{1,3})(?!\k<mark>)(?<inner>[^\s*](?:.{0,1000}?(?:[^\s*]|\*(?=\*\*)))??)\k<mark>(?![*_]|(?<=_)[\p{L}\p{N}])/,
    /(?<line>\n)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gsu",
);

function link(target, children) {
  if (!/^https?:\/\//i.test(target)) return element("span", {}, children);
  return element("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function emphasis(mark, children) {
  if (mark === "~~") return element("del", {}, children);
  if (mark.length === 3) return element("em", {}, [element("strong", {}, children)]);
  return element(mark.length === 1 ? "em" : "strong", {}, children);
}

function span({ escaped, code, label, target, address, mark, inner }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", {}, [code]);
  if (target) return link(target, label ? spans(label, depth + 1) : [target]);
  if (address) return link(address, [address]);
  return mark ? emphasis(mark, spans(inner, depth + 1)) : element("br");
}

function spans(text, depth) {
  const nodes = [];
  let end = 0;
  for (const match of depth < DEEPEST ? text.matchAll(SPAN) : []) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

async function copy(button, code) {
  // There is no clipboard object on a page that came over plain HTTP from another machine.
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(code.textContent);
  } else {
    getSelection().selectAllChildren(code);
    document.execCommand("copy");
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, width) => line.slice(Math.min(indentOf(line), width));

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

class BlockReader {
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
    this.place = 0;
  }

  get line() {
    return this.lines[this.place];
  }

  readAll() {
    const blocks = [];
    for (this.take((line) => !line.trim()); this.line !== undefined; this.take((line) => !line.trim())) {
      blocks.push((this.findReader() ?? this.paragraph).call(this));
    }
    return blocks;
  }

  take(belongs) {
    const start = this.place;
    while (this.line !== undefined && belongs(this.line)) this.place++;
    return this.lines.slice(start, this.place);
  }

  findReader() {
    if (this.depth >= DEEPEST) return undefined;
    if (FENCE.test(this.line)) return this.code;
    if (HEADING.test(this.line)) return this.heading;
    if (RULE.test(this.line)) return this.rule;
    if (QUOTE.test(this.line)) return this.quote;
    if (ITEM.test(this.line)) return this.list;
    const next = this.lines[this.place + 1] ?? "";
    const isTable = this.line.includes("|") && next.includes("|") && cellsOf(next).every((cell) => DIVIDER.test(cell));
    return isTable ? this.table : undefined;
  }

  nested(lines) {
    return new BlockReader(lines, this.depth + 1).readAll();
  }

  paragraph() {
    const lines = this.take((line) => line.trim() && !this.findReader());
    return element("p", { dir: "auto" }, spans(lines.join("\n"), 0));
  }

  // The page's own title is the only h1.
  heading() {
    const [, marks, text] = HEADING.exec(this.lines[this.place++]);
    return element(`h${Math.min(marks.length + 1, 6)}`, {}, spans(text, 0));
  }

  rule() {
    this.place++;
    return element("hr");
  }

  code() {
    const [, indent, fence, language] = FENCE.exec(this.lines[this.place++]);
    const closes = (line) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");
    const lines = this.take((line) => !closes(line)).map((line) => dedent(line, indent.length));
    this.place++;

    const code = element("code", {}, [lines.join("\n")]);
    const button = element("button", { type: "button", onclick: () => copy(button, code) }, ["Copy"]);
    return element("figure", {}, [element("figcaption", {}, [language, button]), element("pre", {}, [code])]);
  }

  quote() {
    const lines = this.take((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return element("blockquote", {}, this.nested(lines));
  }

  // An item has all the lines that are indented further than its mark.
  list() {
    const [, indent, start] = ITEM.exec(this.line);
    const list = start ? element("ol", { start }) : element("ul");
    for (let match; (match = ITEM.exec(this.line ?? "")) && !match[2] === !start && !RULE.test(this.line); ) {
      const first = this.lines[this.place++].slice(match[0].length);
      const rest = this.take((line) => !line.trim() || indentOf(line) > indent.length + 1);
      list.append(element("li", {}, this.nested([first, ...rest.map((line) => dedent(line, match[0].length))])));
    }
    return list;
  }

  table() {
    const [head, dividers] = this.lines.slice(this.place, (this.place += 2)).map(cellsOf);
    const alignments = dividers.map((cell) => (!cell.endsWith(":") ? "" : cell.startsWith(":") ? "center" : "right"));
    const cell = (name, text, column) => element(name, { className: alignments[column] ?? "" }, spans(text, 0));
    const row = (name, cells) => element("tr", {}, cells.map((text, column) => cell(name, text, column)));
    const body = this.take((line) => line.includes("|")).map((line) => row("td", cellsOf(line)));
    const table = element("table", {}, [element("thead", {}, [row("th", head)]), element("tbody", {}, body)]);
    return element("div", { className: "table" }, [table]);
  }
}

export function renderMarkdown(text) {
  return new BlockReader(text.split(/\r?\n/), 0).readAll();
}
