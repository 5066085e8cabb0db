// What a person asks for is done in order, one thing at a time. So a quick key is never lost.

const TIME_TO_SEE = 200;
let tail = Promise.resolve();
let numPending = 0;
let lastAnswer = { key: null, time: -Infinity };

export const hooks = { onError() {}, onIdle() {}, onIgnored() {} };
export const isIdle = () => numPending === 0;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function enqueue(task) {
  numPending += 1;
  document.body.ariaBusy = "true";
  tail = tail.then(task).catch((error) => hooks.onError(error)).finally(() => {
    numPending -= 1;
    if (!isIdle()) return;
    document.body.ariaBusy = null;
    hooks.onIdle();
  });
}

/** The image or the page of images that the screen asks about. */
const subject = () => document.querySelector("[data-subject]")?.dataset.subject;

/** Run the control that `find` gives when its turn comes. An answer holds only for what was seen. */
export function enqueueControl(find) {
  const seen = subject();
  const time = performance.now();
  enqueue(async () => {
    const control = find();
    if (!control || control.disabled) return;
    if (control.hasAttribute("data-answers")) {
      const { key } = control.dataset;
      const isBounce = key === lastAnswer.key && time - lastAnswer.time < TIME_TO_SEE;
      if (isBounce || seen !== subject()) return hooks.onIgnored();
      lastAnswer = { key, time };
    }
    await control.run();
  });
}
