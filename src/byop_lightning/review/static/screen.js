// The one screen that is shown. It is drawn again whenever the project changes, and stays still.
//
// A screen is a function of a `visit`, which keeps what it wants to remember until the person leaves.

import { morph, select } from "./elements.js";
import { get, noteSight, status } from "./server.js";

export const OUTDATED = new Error("A later drawing has begun.");
let drawScreen = async () => {};
let visit = null;
let numDraws = 0;
let drawnVersion = null;

function newVisit() {
  const made = {
    isRedraw: false,
    /** Draw from what is in hand, without asking the server. */
    repaint() {},
    show(...children) {
      if (made === visit) morph(select("main"), children.flat().filter(Boolean));
    },
    /** Get what the screen shows. Its actions are refused if another tab has changed that since. */
    async look(path) {
      const draw = numDraws;
      const view = await get(path);
      if (draw !== numDraws) throw OUTDATED;
      noteSight(view.seen);
      return view;
    },
  };
  return made;
}

export async function openScreen(screen, ...parts) {
  visit = newVisit();
  drawScreen = () => screen(visit, ...parts);
  await redraw();
}

export async function redraw() {
  const drawn = visit;
  interruptDrawing();
  drawnVersion = status?.version;
  try {
    await drawScreen();
    drawn.isRedraw = true;
  } catch (error) {
    if (error !== OUTDATED) throw error;
    drawnVersion = null;
  }
}

/** Drop the replies that are on their way, since they were made before what happens now. */
export const interruptDrawing = () => (numDraws += 1);
export const isBehind = () => visit && drawnVersion !== status?.version;
export const currentVisit = () => visit;
export const repaint = () => visit?.repaint();
