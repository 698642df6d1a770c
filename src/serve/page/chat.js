// The conversation, and the controls around it.

import { Client } from "./client.js";
import { element } from "./elements.js";
import { Reply } from "./reply.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const client = new Client(askForKey);

let models = [];
let messages = [];
let running = null; // The reply's AbortController.

function askForKey(wasRefused) {
  page.why.textContent = wasRefused ? "That key is wrong. Enter the API key:" : "This server needs its API key:";
  page.key.value = page.login.returnValue = "";
  page.login.showModal();
  return new Promise((resolve) => {
    page.login.onclose = () => resolve(page.login.returnValue && page.key.value);
  });
}

function showError(error) {
  // That is what fetch() throws when there is no answer.
  page.error.textContent = error instanceof TypeError ? `The server cannot be reached: ${error.message}` : `Error: ${error.message}`;
}

// ---- Models ----

function takesImages() {
  return models[page.model.selectedIndex]?.capabilities.includes("images");
}

async function loadModels() {
  models = await client.chatModels();
  page.model.replaceChildren(...models.map(({ id }) => new Option(id, id)));
  page.attach.hidden = !takesImages();
  if (models.length === 0) throw new Error("this server has no model that can chat");
}

// ---- The draft ----

function setDraft(text) {
  page.message.value = text;
  fitDraft();
}

function fitDraft() {
  const { style } = page.message;
  style.height = "auto";
  style.height = `${page.message.scrollHeight + page.message.offsetHeight - page.message.clientHeight}px`;
}

function attach(url) {
  const button = element("button", { type: "button", title: "Remove this image", onclick: () => button.remove() });
  button.append(element("img", { src: url, alt: "Remove this image" }));
  page.attachments.append(button);
}

function readAsUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function attachFiles(files) {
  for (const file of [...files]) {
    if (!takesImages()) throw new Error("this model takes no images");
    if (!file.type.startsWith("image/")) throw new Error(`${file.name} is not an image`);
    attach(await readAsUrl(file));
  }
}

function takeFiles(event, files) {
  if (files.length === 0) return;
  event.preventDefault();
  attachFiles(files).catch(showError);
}

// ---- Replies ----

// The view follows the reply, unless the user has scrolled away from it.
function draw(reply) {
  const { scroller } = page;
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  reply.draw();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function setRunning(controller) {
  running = controller;
  page.send.hidden = Boolean(running);
  page.stop.hidden = !running;
}

async function receive(reply, history) {
  setRunning(new AbortController());
  let frame = 0;
  try {
    for await (const chunk of client.chat(reply.model, history, running.signal)) {
      reply.add(chunk);
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        draw(reply);
      });
    }
  } catch (error) {
    reply.ending = running.signal.aborted ? "stopped" : "failed";
    if (!running.signal.aborted) showError(error);
  }
  setRunning(null);
  reply.finish();
  draw(reply);
}

function userMessage(text, urls) {
  const parts = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: urls.length > 0 ? [...parts, { type: "text", text }] : text };
}

async function send() {
  page.error.textContent = "";
  if (models.length === 0) await loadModels();
  const text = page.message.value;
  const urls = [...page.attachments.querySelectorAll("img")].map((image) => image.src);
  if (running || (!text.trim() && urls.length === 0)) return;

  const images = urls.map((src) => element("img", { src, alt: "Your image" }));
  const question = element("article", { className: "user", dir: "auto" }, [...images, text]);
  const reply = new Reply(page.model.value);
  setDraft("");
  page.attachments.replaceChildren();
  page.log.append(question, reply.node);
  page.scroller.scrollTop = page.scroller.scrollHeight;

  await receive(reply, [...messages, userMessage(text, urls)]);
  if (!question.isConnected) return; // A new chat has begun.
  if (reply.text || reply.reasoning || !reply.ending) {
    messages.push(userMessage(text, urls), reply.message());
    return;
  }

  // Nothing came, so the message goes back to be changed or sent again.
  question.remove();
  reply.node.remove();
  setDraft([text, page.message.value].filter(Boolean).join("\n"));
  urls.forEach(attach);
}

// ---- Events ----

page.composer.onsubmit = (event) => {
  event.preventDefault();
  page.message.focus();
  send().catch(showError);
};
page.message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  page.composer.requestSubmit();
};
page.stop.onclick = () => {
  running?.abort();
  page.message.focus();
};
page.clear.onclick = () => {
  page.stop.onclick();
  messages = [];
  page.log.replaceChildren();
  page.error.textContent = "";
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.isComposing) running?.abort();
};

page.message.oninput = fitDraft;
page.model.onchange = () => (page.attach.hidden = !takesImages());
page.attach.onclick = () => page.files.click();
page.files.onchange = (event) => {
  takeFiles(event, page.files.files);
  page.files.value = "";
};

// An office program copies text with a picture of it.
page.message.onpaste = (event) => {
  if (!event.clipboardData.types.includes("text/plain")) takeFiles(event, event.clipboardData.files);
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => takeFiles(event, event.dataTransfer.files);

loadModels().catch(showError);
