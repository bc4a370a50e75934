import { $, Store, UNREACHABLE } from "./common.js";
import { startMarupeke } from "./marupeke.js";
import { startSudoku } from "./sudoku.js";

const POLL_MS = 2000;
const tabs = [...document.querySelectorAll("[role=tab]")];
const page = new Store("page", { tab: "sudoku" }, (state) => {
  for (const tab of tabs) {
    const id = tab.getAttribute("aria-controls");
    tab.ariaSelected = id === state.tab;
    tab.onclick = () => page.change({ tab: id });
    $(id).hidden = id !== state.tab;
  }
});

const about = async () => (await fetch("about")).json();
const first = await about();
startSudoku(first);
startMarupeke();
page.change({});

let start = first.start, notice = "";
document.addEventListener("click", () => (notice = ""));
setInterval(async () => {
  const now = await about().catch(() => null);
  if (now && now.start !== start) [start, notice] = [now.start, "The server was restarted. Your puzzles are kept."];
  $("server").textContent = now ? notice : UNREACHABLE;
}, POLL_MS);
