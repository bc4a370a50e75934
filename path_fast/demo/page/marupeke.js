import { $, Channel, Store, WAITING, counted, element, moveFocus, reveal } from "./common.js";

const SIDE = 8, NAMES = ["black", "empty", "O", "X"], [EMPTY, O, X] = [1, 2, 3];
const BLANK = Array(SIDE ** 2).fill(EMPTY);
const made = (tag) => BLANK.map(() => element(tag));
const own = made("button"), theirs = made("span");

// Each three cells that are next to each other in a line.
const LINES = BLANK.flatMap((_, cell) =>
  [[0, 1], [1, 0], [1, 1], [1, -1]]
    .map(([down, right]) => [0, 1, 2].map((n) => [Math.floor(cell / SIDE) + n * down, (cell % SIDE) + n * right]))
    .filter((line) => line.flat().every((place) => place >= 0 && place < SIDE))
    .map((line) => line.map(([row, column]) => row * SIDE + column)),
);
const clashes = (marks) => LINES.filter(([a, ...rest]) => marks[a] >= O && rest.every((cell) => marks[cell] === marks[a]));

const making = new Channel(), playing = new Channel();
const fresh = { puzzle: null, marks: BLANK, earlier: [], note: "", run: {} };
const store = new Store("marupeke", { ...fresh, grade: "medium", depth: 32, breadth: 4 }, draw);
let isPlayOwed = false; // it was asked to play while the puzzle was on its way

function verdict(marks) {
  const lines = clashes(marks).length, open = marks.filter((mark) => mark === EMPTY).length;
  if (lines) return `Three equal marks stand in ${counted(lines, "line")}, shown in red.`;
  return open ? `${counted(open, "cell")} to fill.` : "Solved.";
}

function drawBoard(cells, puzzle, marks, sureness = []) {
  const clashing = new Set(clashes(marks).flat());
  cells.forEach((shown, cell) => {
    shown.dataset.mark = NAMES[marks[cell]];
    shown.textContent = marks[cell] >= O ? NAMES[marks[cell]] : "";
    shown.ariaLabel = `Row ${Math.floor(cell / SIDE) + 1}, column ${(cell % SIDE) + 1}: ${NAMES[marks[cell]]}`;
    shown.classList.toggle("given", puzzle[cell] !== EMPTY);
    shown.classList.toggle("clash", clashing.has(cell));
    shown.style.setProperty("--sureness", Math.max(0.15, 2 * (sureness[cell] ?? 1) - 1));
  });
  return cells;
}

const votes = (starts, start) => starts.filter((other) => `${other}` === `${starts[start]}`).length;

function draw({ puzzle, marks, earlier, note, grade, run }) {
  const given = puzzle ?? BLANK, { starts = [], chosen } = run;
  drawBoard(own, given, marks);
  drawBoard(theirs, given, starts[chosen] ?? given, run.sureness);
  $("own-status").textContent = note || verdict(marks);
  $("their-status").textContent = run.status ?? "It has not played yet.";
  $("undo").disabled = !earlier.length;
  $("halt").disabled = !run.isRunning;
  $("grade").value = grade;
  const thumbnail = (board, start) => {
    const figure = element("figure", { className: start === chosen ? "chosen" : "" });
    const textContent = `Start ${start + 1}: ${counted(votes(starts, start), "vote")}`;
    figure.append(element("div", { className: "board" }), element("figcaption", { textContent }));
    figure.firstChild.append(...drawBoard(made("span"), given, board));
    return figure;
  };
  $("starts").replaceChildren(...starts.map(thumbnail));
}

function mark(target, next) {
  const { puzzle, marks, earlier } = store.state, cell = own.indexOf(target);
  if (puzzle?.[cell] !== EMPTY || next(marks[cell]) === marks[cell]) return;
  store.change({ marks: marks.with(cell, next(marks[cell])), earlier: [...earlier, marks] });
}

function undo() {
  const { earlier } = store.state;
  if (earlier.length) store.change({ marks: earlier.at(-1), earlier: earlier.slice(0, -1) });
}

function newPuzzle() {
  stop();
  store.change({ ...fresh, note: "Making a puzzle." });
  making.ask("marupeke/new", { grade: store.state.grade }, null, ({ failure, puzzle }) => {
    store.change(failure ? { note: failure, run: {} } : { puzzle, marks: puzzle, note: "" });
    if (isPlayOwed && !failure) play();
  });
}

function play() {
  const { puzzle, depth, breadth } = store.state;
  const update = (changes) => store.change({ run: { ...store.state.run, ...changes } });
  if (!puzzle) newPuzzle();
  store.change({ run: { status: "Thinking.", isRunning: true } });
  reveal("marupeke-buttons");
  if ((isPlayOwed = !puzzle)) return;
  const body = new Blob([JSON.stringify(puzzle)], { type: "application/json" });
  playing.ask("marupeke/play", { depth, breadth }, body, ({ failure, waiting, done, ...shown }) => {
    if (failure) stop(failure);
    if (waiting) update({ status: WAITING });
    if (done) update({ isRunning: false });
    if (!shown.starts) return;
    const stage = shown.step < depth ? `Step ${shown.step} of ${depth}` : `After ${counted(depth, "step")}`;
    const vote = `${votes(shown.starts, shown.chosen)} of ${counted(breadth, "vote")}`;
    update({ ...shown, status: `${stage}, this board has ${vote}. ${verdict(shown.starts[shown.chosen])}` });
  });
}

function stop(status) {
  playing.cancel();
  isPlayOwed = false;
  store.change({ run: { ...store.state.run, status, isRunning: false } });
}

export function startMarupeke() {
  $("own-board").append(...own);
  $("their-board").append(...theirs);
  store.change({});
  if (store.state.run.isRunning) stop("Stopped, since the page was reloaded.");
  if (!store.state.puzzle) newPuzzle();
  ["depth", "breadth"].forEach((id) => store.slider(id));

  $("own-board").onclick = ({ target }) => mark(target, (now) => (now === X ? EMPTY : now + 1));
  $("own-board").onkeydown = (event) => {
    const key = event.key.toLowerCase(), isChord = event.ctrlKey || event.metaKey;
    const typed = { o: O, x: X, delete: EMPTY, backspace: EMPTY }[key];
    if (key === (isChord ? "z" : "u")) undo();
    else if (typed && !isChord) mark(event.target, () => typed);
    else moveFocus(event, own);
  };
  $("undo").onclick = undo;
  $("new").onclick = newPuzzle;
  $("grade").onchange = () => store.change({ grade: $("grade").value });
  $("play").onclick = play;
  $("halt").onclick = () => stop("Stopped.");
}
