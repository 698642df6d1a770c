// doppio for JavaScript: the C API of doppio.wasm as models and typed arrays. docs/webassembly.md is the manual.

import createRuntime from "./doppio-runtime.mjs";

const STRING = 8;
const LAST_ELEMENT_TYPE = 26;
const SEQUENCE = 1000;
const NONE = 1001;
const INVALID_ARGUMENT = 1;

// Byte offsets in doppio.h's structs, on wasm32.
const WORD = 4;
const PORT = { name: 0, dtype: 4, rank: 8, shape: 16, description: 28 };

// The first dtype that has an array's class is the one that the class stands for. Other types are bytes.
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  string: Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
};

/** A failure of the library. `status` is a doppio_status. */
export class DoppioError extends Error {
  constructor(status, message) {
    super(message);
    this.name = "DoppioError";
    this.status = status;
  }
}

let runtime;
let starting;
const dtypeNumbers = new Map();

async function start() {
  const url = new URL("doppio-runtime.wasm", import.meta.url);
  const wasmBinary =
    url.protocol === "file:"
      ? await (await import("node:fs/promises")).readFile(url)
      : await (await fetch(url)).arrayBuffer();
  runtime = await createRuntime({ wasmBinary });
  for (let number = 1; number <= LAST_ELEMENT_TYPE; ++number) dtypeNumbers.set(dtypeName(number), number);
}

// The heap moves when it grows, so no view of it is kept across a call.
const readWord = (address) => runtime.HEAPU32[address / WORD];
const readBytes = (address, size) => runtime.HEAPU8.slice(address, address + size);
const readText = (address) => runtime.UTF8ToString(address);
const readShape = (address, rank) => Array.from(new BigInt64Array(runtime.HEAPU8.buffer, address, rank), Number);
const dtypeName = (number) => readText(runtime._doppio_dtype_name(number));
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const listOf = (length, item) => Array.from({ length }, (_, index) => item(index));

function check(status) {
  if (status !== 0) throw new DoppioError(status, readText(runtime._doppio_last_error()));
}

function reject(message) {
  throw new DoppioError(INVALID_ARGUMENT, message);
}

/** The memory and tensors of one call, which are released together. */
class Scope {
  #blocks = [];
  #tensors = [];

  static run(body) {
    const scope = new Scope();
    try {
      return body(scope);
    } finally {
      for (const tensor of scope.#tensors) runtime._doppio_tensor_release(tensor);
      for (const block of scope.#blocks) runtime._free(block);
    }
  }

  copy(array) {
    const address = runtime._malloc(Math.max(array.byteLength, 1));
    if (address === 0) throw new RangeError("doppio's memory is full");
    this.#blocks.push(address);
    runtime.HEAPU8.set(bytesOf(array), address);
    return address;
  }

  words(numbers) {
    return this.copy(Uint32Array.from(numbers));
  }

  text(string) {
    return this.copy(new TextEncoder().encode(`${string}\0`));
  }

  /** Calls a function whose last parameter receives a handle. */
  receive(create, ...parameters) {
    const result = this.words([0]);
    check(create(...parameters, result));
    return readWord(result);
  }

  keep(tensor) {
    this.#tensors.push(tensor);
    return tensor;
  }

  tensor(create, ...parameters) {
    return this.keep(this.receive(create, ...parameters));
  }
}

function createStrings(scope, data, shape, rank) {
  const encoded = data.map((string) => new TextEncoder().encode(string));
  const views = scope.words(encoded.flatMap((bytes) => [scope.copy(bytes), bytes.length]));
  return scope.tensor(runtime._doppio_tensor_create_strings, views, shape, rank);
}

function toHandle(scope, name, value) {
  if (value === null) return scope.tensor(runtime._doppio_tensor_create, NONE, 0, 0);
  if (Array.isArray(value)) {
    const items = scope.words(value.map((item) => toHandle(scope, name, item)));
    return scope.tensor(runtime._doppio_tensor_create_sequence, items, value.length);
  }

  const { data, shape, dtype = Object.keys(ARRAYS).find((key) => data instanceof ARRAYS[key]) } = value ?? {};
  const isWellFormed = Array.isArray(shape) && shape.every((size) => Number.isInteger(size) && size >= 0);
  if (!isWellFormed || !dtypeNumbers.has(dtype) || !(data instanceof (ARRAYS[dtype] ?? Uint8Array))) {
    reject(`input "${name}" must be {data, shape}, with a typed array that suits its dtype`);
  }
  const misfit = () => reject(`input "${name}" has ${data.length} elements, which do not fill [${shape}]`);
  const sizes = scope.copy(BigInt64Array.from(shape, BigInt));
  if (dtype === "string") {
    if (data.length !== shape.reduce((count, size) => count * size, 1)) misfit();
    return createStrings(scope, data, sizes, shape.length);
  }

  const tensor = scope.tensor(runtime._doppio_tensor_create, dtypeNumbers.get(dtype), sizes, shape.length);
  if (runtime._doppio_tensor_byte_count(tensor) !== data.byteLength) misfit();
  runtime.HEAPU8.set(bytesOf(data), runtime._doppio_tensor_data(tensor));
  return tensor;
}

function fromHandle(scope, tensor) {
  const number = runtime._doppio_tensor_dtype(tensor);
  const count = runtime._doppio_tensor_element_count(tensor);
  if (number === NONE) return null;
  if (number === SEQUENCE) {
    return listOf(count, (index) => fromHandle(scope, scope.tensor(runtime._doppio_tensor_item, tensor, index)));
  }

  const dtype = dtypeName(number);
  const shape = readShape(runtime._doppio_tensor_shape(tensor), runtime._doppio_tensor_rank(tensor));
  const address = runtime._doppio_tensor_data(tensor);
  if (number === STRING) {
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    const decode = (view) => decoder.decode(readBytes(readWord(view), readWord(view + WORD)));
    return { dtype, shape, data: listOf(count, (index) => decode(readWord(address + index * WORD))) };
  }
  const bytes = readBytes(address, runtime._doppio_tensor_byte_count(tensor));
  return { dtype, shape, data: new (ARRAYS[dtype] ?? Uint8Array)(bytes.buffer) };
}

function readPort(port) {
  const [rank] = readShape(port + PORT.rank, 1);
  return {
    name: readText(readWord(port + PORT.name)),
    dtype: dtypeName(readWord(port + PORT.dtype)),
    shape: rank < 0 ? null : readShape(readWord(port + PORT.shape), rank),
    description: readText(readWord(port + PORT.description)),
  };
}

class Model {
  #handle;

  constructor(handle) {
    const ports = (count, port) => listOf(count(handle), (index) => readPort(port(handle, index)));
    this.#handle = handle;
    this.inputs = ports(runtime._doppio_model_input_count, runtime._doppio_model_input);
    this.outputs = ports(runtime._doppio_model_output_count, runtime._doppio_model_output);
  }

  /** Takes an object of named tensors, and gives another. */
  run(inputs) {
    if (this.#handle === 0) reject("the model has been released");
    return Scope.run((scope) => {
      const given = Object.entries(inputs).map(([name, value]) => [scope.text(name), toHandle(scope, name, value)]);
      const count = this.outputs.length;
      const results = scope.copy(new Uint32Array(count));
      check(runtime._doppio_model_run(this.#handle, scope.words(given.flat()), given.length, results, count, 0));

      const tensors = listOf(count, (index) => scope.keep(readWord(results + index * WORD)));
      return Object.fromEntries(this.outputs.map(({ name }, index) => [name, fromHandle(scope, tensors[index])]));
    });
  }

  /** Frees the weights. JavaScript's collector cannot see them. */
  release() {
    runtime._doppio_model_release(this.#handle);
    this.#handle = 0;
  }
}

/** Loads the bytes of an ONNX file. `externalData` has the bytes of each file that it names. */
export async function load(bytes, { externalData = {} } = {}) {
  await (starting ??= start());
  const path = "model.onnx";
  const written = [];
  try {
    for (const [name, content] of Object.entries({ ...externalData, [path]: bytes })) {
      const array = content instanceof ArrayBuffer ? new Uint8Array(content) : content;
      if (!ArrayBuffer.isView(array)) reject(`${name} must be given as bytes, not as ${typeof content}`);
      runtime.FS.mkdirTree(`/${name}`.replace(/[^/]*$/, ""));
      runtime.FS.writeFile(name, bytesOf(array));
      written.push(name);
    }
    return new Model(Scope.run((scope) => scope.receive(runtime._doppio_model_load, scope.text(path), 0)));
  } finally {
    // Mapping a file has copied it to the heap.
    for (const name of written) runtime.FS.unlink(name);
  }
}
