// Runs the cases of a JSON file and prints their outputs: node run_cases.mjs DOPPIO.MJS CASES.json
// A tensor's data is a list of strings, or its bytes in base64.
import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL(process.argv[2]));

const bytesOf = (text) => Uint8Array.from(Buffer.from(text, "base64"));
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v)]));

function decode(value) {
  if (value === null || value.dtype === "string") return value;
  if (Array.isArray(value)) return value.map(decode);
  return { ...value, data: new globalThis[value.array](bytesOf(value.data).buffer) };
}

function encode(value) {
  if (value === null || value.dtype === "string") return value;
  if (Array.isArray(value)) return value.map(encode);
  return { ...value, data: Buffer.from(value.data.buffer).toString("base64") };
}

const results = [];
for (const { model: bytes, files, inputs } of JSON.parse(await readFile(process.argv[3]))) {
  let model;
  try {
    model = await load(bytesOf(bytes), { externalData: mapValues(files, bytesOf) });
    results.push({ ports: model.inputs, outputs: Object.values(model.run(mapValues(inputs, decode))).map(encode) });
  } catch (error) {
    results.push({ error: String(error) });
  }
  model?.release();
}
console.log(JSON.stringify(results));
