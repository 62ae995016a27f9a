// Runs the explorers' own Python, off the page's thread. Each message asks for one view.
import { loadPyodide } from "./live/pyodide/pyodide.mjs";

async function download(name) {
  const response = await fetch(new URL(`live/${name}`, import.meta.url));
  if (!response.ok) throw new Error(`${name} could not be fetched (${response.status})`);
  return response.arrayBuffer();
}

async function start(archives) {
  const [pyodide, ...contents] = await Promise.all([loadPyodide(), ...archives.map(download)]);
  const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
  for (const content of contents) pyodide.unpackArchive(content, "zip", { extractDir });
  return pyodide.runPython(`
import importlib
importlib.invalidate_caches()
from maialab.course.explorers import respond
respond`);
}

let python;

self.onmessage = async ({ data: { id, archives, request } }) => {
  const lastLine = (error) => String(error.message ?? error).trim().split("\n").pop();
  let respond;
  try {
    respond = await (python ??= start(archives));
  } catch (error) {
    self.postMessage({ id, error: lastLine(error), fatal: true });
    return;
  }
  try {
    self.postMessage({ id, view: JSON.parse(respond(JSON.stringify(request))) });
  } catch (error) {
    self.postMessage({ id, error: lastLine(error) });
  }
};
