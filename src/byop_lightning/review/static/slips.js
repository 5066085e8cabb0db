// The labels that are most likely to be slips, to confirm or to change.

import { JUNK, answerButton, button, counted, element, hint, link, note, row } from "./elements.js";
import { filtered, hiddenHint } from "./filter.js";
import { choice, exhibit, otherClassButton } from "./questions.js";
import { redraw } from "./screen.js";
import { act, withQuery } from "./server.js";

export async function slips(visit) {
  const view = await visit.look(filtered(withQuery("slips", { row: visit.wanted })));
  // A refit may clear the doubt that is in sight. It stays until the person has dealt with it.
  if (view.slips[0]?.row !== visit.doubt?.row && visit.doubt) return;
  [visit.doubt] = view.slips;
  if (!visit.doubt) {
    const advice = ["No further label stands out, but a slip can look plausible. ", link("#list/answers/by_class", "Look through your answers by class.")];
    return visit.show(element("h1", {}, "Doubts"), hiddenHint(view.hidden) ?? hint(advice));
  }
  const { row: image, name, said, likelier } = visit.doubt;
  visit.wanted = [image];
  const goOn = async () => {
    Object.assign(visit, { doubt: null, wanted: [view.rows[(view.rows.indexOf(image) + 1) % view.rows.length]] });
    await redraw();
  };
  const answer = async (target) => {
    await act("answer", { rows: [image], target });
    await goOn();
  };
  visit.show(
    row(element("h1", {}, "Was this a slip?"), note(`${counted(view.rows.length, "label")} to look at again, the most doubtful first. Each stands until you change it.`)),
    element("div", { class: "sides asking" },
      exhibit(image, name, row(otherClassButton(answer), answerButton("Junk", "0", () => answer(JUNK)), button("Later", ".", goOn))),
      element("div", {},
        choice(said, "1", () => answer(said.id), "Keep it as "),
        choice(likelier, "2", () => answer(likelier.id), "Change it to "))),
  );
}
