// The server's API. The paths are relative, so that the page also works behind a proxy's prefix.

// No other client can then tell, from the time that a prompt takes, what was said here.
const CACHE_KEY = crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Client {
  // `askForKey` is told whether a key was refused, and promises another, or nothing if the user gives none.
  constructor(askForKey) {
    this.askForKey = askForKey;
    this.key = "";
  }

  async request(path, options = {}) {
    const headers = { "Content-Type": "application/json" };
    if (this.key) headers.Authorization = `Bearer ${this.key}`;
    const response = await fetch(path, { ...options, headers });
    if (response.status === 401 && (this.key = await this.askForKey(Boolean(this.key)))) {
      return this.request(path, options);
    }
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `the server answered with status ${response.status}`);
  }

  async chatModels() {
    const { data } = await (await this.request("v1/models")).json();
    return data.filter((model) => model.capabilities.includes("chat"));
  }

  // Yields the chunks of a reply.
  async *chat(model, messages, signal) {
    const settings = { stream: true, stream_options: { include_usage: true }, prompt_cache_key: CACHE_KEY };
    const body = JSON.stringify({ model, messages, ...settings });
    const response = await this.request("v1/chat/completions", { method: "POST", body, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let part; !(part = await reader.read()).done; ) {
      const lines = (unfinished + part.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data: "))) {
        if (line === "data: [DONE]") return;
        const chunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new Error(chunk.error.message);
        yield chunk;
      }
    }
    throw new Error("the connection ended before the reply did");
  }
}
