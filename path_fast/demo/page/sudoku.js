import { $, Channel, Store, WAITING, element, moveFocus, reveal } from "./common.js";

const NO_CLUES = { text: "", clues: Array(81).fill(0), faults: [], note: "", photo: null };
const cells = NO_CLUES.clues.map((_, cell) => {
  const [row, column] = [Math.floor(cell / 9) + 1, (cell % 9) + 1];
  const ariaLabel = `Row ${row}, column ${column}`;
  return element("input", { ariaLabel, inputMode: "numeric", autocomplete: "off", className: row % 3 ? "" : "band-end" });
});
const asText = (digits) => digits.map((digit) => digit || ".").join("").match(/.{9}/g).join("\n");

const reading = new Channel(), solving = new Channel();
const store = new Store("sudoku", { ...NO_CLUES, count: 25, run: {} }, draw);
let upload = null; // the photo's file, for as long as the clues are those that were read from it
let isPending = false, isSolveOwed = false; // a puzzle is on its way, and Solve was pressed meanwhile

function draw({ text, clues, faults, note, photo, run }) {
  cells.forEach((input, cell) => {
    input.value = clues[cell] || "";
    input.classList.toggle("clash", faults.includes(cell));
  });
  if ($("text").value !== text) $("text").value = text;
  for (const [id, words] of Object.entries({ note, result: run.status, costs: run.costs })) $(id).textContent = words ?? "";
  for (const [id, url] of Object.entries({ photo: run.photo ?? photo, painted: run.painted, belief: run.belief })) {
    $(id).parentElement.hidden = !url;
    url ? ($(id).src = url) : $(id).removeAttribute("src");
  }
  $("stop").disabled = !run.isRunning;
  $("answer").hidden = !run.solution;
  const digits = run.solution ? asText(run.solution) : "";
  if ($("digits").textContent !== digits) drawSolution(digits, clues); // drawing it again would undo a selection
}

function drawSolution(digits, clues) {
  $("digits").textContent = digits;
  $("copy").textContent = "Copy";
  $("solution").replaceChildren();
  digits.split("\n").forEach((line, row) => {
    const cell = (textContent, column) => element("td", { textContent, className: clues[9 * row + column] ? "given" : "" });
    $("solution").insertRow().append(...[...line].map(cell));
  });
}

// Every way to change the puzzle comes through here, so no answer outlives its puzzle.
function setPuzzle(changes) {
  reading.cancel();
  solving.cancel();
  [upload, isPending, isSolveOwed] = [null, false, false];
  store.change({ faults: [], note: "", ...changes, run: {} });
}

function check() {
  if (!store.state.text.trim()) return store.change({ clues: NO_CLUES.clues });
  reading.ask("sudoku/read", {}, store.state.text, ({ failure, clues, faults, note }) =>
    store.change(failure ? { clues: NO_CLUES.clues, note: failure } : { clues, faults, note }),
  );
}

function fetchPuzzle(note, path, query, file) {
  setPuzzle({ ...NO_CLUES, note });
  isPending = true;
  reading.ask(path, query, file, ({ failure, ...found }) => {
    const isOwed = isSolveOwed && !failure;
    setPuzzle(failure ? { note: failure } : { ...found, text: asText(found.clues) });
    upload = failure ? null : file;
    if (isOwed) solve();
  });
  reveal("clues");
}

function solve() {
  const update = (changes) => store.change({ run: { ...store.state.run, ...changes } });
  store.change({ run: { status: "Thinking.", isRunning: true } });
  reveal("sudoku-buttons");
  if ((isSolveOwed = isPending)) return;
  const query = { budget: store.state.budget, picture: Boolean(upload) };
  solving.ask("sudoku/solve", query, upload ?? store.state.text, ({ failure, waiting, done, clues, ...shown }) => {
    if (failure) return stop(failure);
    if (clues) store.change({ clues });
    update({ ...shown, ...(waiting && { status: WAITING }), ...(done && { isRunning: false }) });
    if (shown.answered) reveal("sudoku-buttons");
  });
}

// An answer that has come stays: only its timing is still running.
function stop(status) {
  const { run } = store.state;
  solving.cancel();
  isSolveOwed = false;
  store.change({ run: run.answered ? { ...run, isRunning: false } : { status } });
}

function edit(event) {
  const clues = [...store.state.clues], typed = event.data?.at(-1) ?? "";
  if (/[^\d. ]/.test(typed)) return draw(store.state);
  clues[cells.indexOf(event.target)] = Number(typed) || 0;
  setPuzzle({ clues, text: asText(clues) });
  check();
}

function setText(text) {
  setPuzzle({ text, photo: null });
  check();
}

export function startSudoku({ budget, tints, mostUploaded }) {
  for (const chip of document.querySelectorAll("[data-tint]")) chip.style.color = `rgb(${tints[chip.dataset.tint]})`;
  $("budget").max = budget;
  store.change({ budget: Math.min(store.state.budget ?? budget, budget) });
  if (store.state.run.isRunning) stop("Stopped, since the page was reloaded.");
  ["count", "budget"].forEach((id) => store.slider(id));

  $("clues").append(...cells);
  $("clues").oninput = edit;
  $("clues").onkeydown = (event) => (event.key === "Enter" ? solve() : moveFocus(event, cells));
  $("clues").onpaste = (event) => {
    const text = event.clipboardData.getData("text").trim();
    if (text.length > 1) event.preventDefault(), setText(text);
  };
  $("text").oninput = () => setText($("text").value);
  $("solve").onclick = solve;
  $("stop").onclick = () => stop("Stopped.");
  $("clear").onclick = () => setPuzzle(NO_CLUES);
  $("generate").onclick = () => fetchPuzzle("Making a puzzle.", "sudoku/new", { clues: store.state.count });
  $("upload").onclick = () => $("file").click();
  $("file").onchange = () => {
    const [file] = $("file").files;
    $("file").value = ""; // or the same file could not be chosen twice
    if (file.size <= mostUploaded) return fetchPuzzle("Reading the picture.", "sudoku/read", { picture: true }, file);
    setPuzzle({ ...NO_CLUES, note: `The page takes files of up to ${mostUploaded / 2 ** 20} MiB.` });
    reveal("clues");
  };
  $("copy").onclick = async () => {
    await navigator.clipboard.writeText($("digits").textContent);
    $("copy").textContent = "Copied";
  };
}
