// Classifies a grey image with the WebAssembly build: node classify.mjs DOPPIO.MJS MODEL.onnx
import { existsSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";

const [module, path] = process.argv.slice(2);
const { load } = await import(pathToFileURL(module));

// PyTorch's exporter puts the weights in a second file.
const weights = `${path}.data`;
const externalData = existsSync(weights) ? { [basename(weights)]: readFileSync(weights) } : {};
const model = await load(readFileSync(path), { externalData });

const pixels = { data: new Float32Array(3 * 224 * 224).fill(0.5), shape: [1, 3, 224, 224] };
const outputs = model.run({ [model.inputs[0].name]: pixels });
const logits = outputs[model.outputs[0].name].data;
console.log(`class ${logits.indexOf(Math.max(...logits))}`);
model.release();
