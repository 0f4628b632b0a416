// The page on which canon runs a file. Tensors come and go as base64.
const ARRAYS = {
  bool: Uint8Array, int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array,
  int32: Int32Array, uint32: Uint32Array, int64: BigInt64Array, uint64: BigUint64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
let ort, session, adapter;

// The bundle fetches only its wasm file. Read from disk, that comes many times as fast as through Playwright.
globalThis.fetch = async (url) => {
  const file = [...document.querySelector("#binaries").files].find(({ name }) => String(url).endsWith(`/${name}`));
  return new Response(file, { status: file ? 200 : 404, headers: { "Content-Type": "application/wasm" } });
};

// onnxruntime's own errors are plain ones, and leave it in order. Any other is thrown on.
export async function call(name, argument) {
  try {
    return { result: await { load, run, time }[name](argument) };
  } catch (error) {
    if (error.constructor !== Error) throw error;
    return { failure: error.message };
  }
}

async function load({ bundle, threads, providers }) {
  // Without one, the session would quietly run on wasm alone.
  if (providers.includes("webgpu") && !(adapter ??= await navigator.gpu?.requestAdapter())) {
    throw new Error("this browser has no WebGPU adapter");
  }
  ort = await import(`./${bundle}`);
  ort.env.wasm.numThreads = threads;
  await session?.release();
  session = undefined;
  const [file] = document.querySelector("#model").files;
  session = await ort.InferenceSession.create(await file.arrayBuffer(), { executionProviders: providers });
}

async function run(feeds) {
  const results = await session.run(decoded(feeds));
  return Promise.all(session.outputNames.map((name) => encoded(results[name])));
}

async function time(feeds) {
  const tensors = decoded(feeds);
  await session.run(tensors);
  const start = performance.now();
  await session.run(tensors);
  return (performance.now() - start) / 1000;
}

function decoded(feeds) {
  const tensors = feeds.map(({ name, type, dims, data }) => {
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    return [name, new ort.Tensor(type, new ARRAYS[type](bytes.buffer), dims)];
  });
  return Object.fromEntries(tensors);
}

function encoded({ type, dims, data }) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ type, dims, data: reader.result.split(",")[1] ?? "" });
    reader.readAsDataURL(new Blob([data.slice()]));
  });
}
