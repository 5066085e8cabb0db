// Work in hand, such as unticks and typed text. It lasts as long as the tab, also through a reload.

export const work = { filter: [], tiles: {}, typed: {}, asking: {}, options: {} };

export function restoreWork(project) {
  Object.assign(work, JSON.parse(sessionStorage.getItem(project) ?? "{}"));
  addEventListener("pagehide", () => {
    // The storage is small, and a page without unticks is as good when it is made afresh.
    const tiles = Object.entries(work.tiles).filter(([key, each]) => each.picked.length || key.startsWith(location.hash));
    sessionStorage.setItem(project, JSON.stringify({ ...work, tiles: Object.fromEntries(tiles) }));
  });
}
