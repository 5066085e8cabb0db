// The split for training: what it would hold, and the answers that would mend it.

import { button, counted, element, hint, progress, row } from "./elements.js";
import { exportButton, exportState, includesGuesses } from "./finish.js";
import { redraw } from "./screen.js";
import { jobs, startJob, status } from "./server.js";
import { enqueue } from "./tasks.js";
import { Tiles, labelLine } from "./tiles.js";

function plan(visit) {
  visit.plannedAt = status.undo[0]?.id ?? 0;
  startJob("plan", { guessed: includesGuesses(), afresh: Boolean(visit.afresh) }).then((job) => {
    if (job !== jobs.plan || !job.result) return;
    visit.plan = job.result;
    enqueue(() => location.hash === "#split" && redraw());
  });
}

export async function split(visit) {
  if (!visit.isRedraw && jobs.export?.is_done) delete jobs.export;
  visit.tiles ??= new Tiles(visit, "#split", { areTicked: true });
  const { tiles } = visit;
  if (visit.plannedAt !== (status.undo[0]?.id ?? 0)) plan(visit);
  else if (visit.plan && jobs.plan.is_done) tiles.follow(visit.plan.to_confirm);
  // A label that changed on this page would be confirmed unread, so each is looked up only once.
  const shown = new Map(tiles.state.page.filter((image) => tiles.facts.has(image)).map((image) => [image, tiles.facts.get(image)]));
  await tiles.lookUp();
  for (const [image, facts] of shown) tiles.facts.set(image, facts);

  const toggleAfresh = () => {
    visit.afresh = !visit.afresh;
    plan(visit);
  };
  visit.repaint = () => {
    const title = element("h1", {}, "Train and validation, 80 to 20");
    if (!visit.plan) return visit.show(row(title), progress(jobs.plan));
    const { sentences, num_tied: numTied, num_val: numVal } = visit.plan;
    const isCurrent = jobs.plan.is_done;
    const asking = () => [
      element("div", { class: "row steady" },
        tiles.acceptButton(tiles.state.page.filter((image) => tiles.facts.has(image)), (image) => tiles.facts.get(image).class_id),
        tiles.moveButtons({ takesTyping: true, leave: true }), tiles.tools(),
        element("b", {}, `${counted(tiles.size, "answer")} would mend it. Untick the wrong labels.`)),
      tiles.grid((facts) => [labelLine(facts)]),
    ];
    const tied = `An earlier split holds ${counted(numTied, "image")} in train. A split afresh frees them, but a model that was trained on the earlier one must not be scored on it.`;
    visit.show(
      row(title,
        (numTied > 0 || visit.afresh) && button(`${visit.afresh ? "☑" : "☐"} Split afresh`, "t", toggleAfresh, { title: tied }),
        exportButton("Write it as it is", "1", { format: "split", afresh: Boolean(visit.afresh) }, { class: tiles.size ? null : "main", ...(!isCurrent || !numVal ? { disabled: true } : {}) })),
      element("p", { id: "plan", class: "plan" }, jobs.plan.error ?? (isCurrent ? sentences.join(" ") : "Planning again…")),
      tiles.size ? asking() : numTied > 0 && hint(tied),
      exportState(),
    );
  };
  visit.repaint();
}
