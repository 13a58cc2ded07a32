// Where the reader was on each page of the history, so that Back returns there.
import { useEffect, useRef } from "../vendor/htm-preact.js";

const PATIENCE_MS = 3000; // for the page to load as far as that
const places = new Map();

history.scrollRestoration = "manual";
addEventListener("scroll", () => history.state && places.set(history.state, scrollY), { passive: true });

/** A new `page` starts at its top. `address` changes with each entry of the history. */
export function usePlace(address, page) {
  const shown = useRef(page);
  const place = useRef();
  place.current = places.get(history.state);
  useEffect(() => {
    const wanted = place.current ?? (page === shown.current ? scrollY : 0);
    const giveUp = performance.now() + PATIENCE_MS;
    shown.current = page;
    if (!history.state) history.replaceState(String(Math.random()), "");
    places.set(history.state, wanted);
    let frame;
    const go = () => {
      const fits = document.documentElement.scrollHeight - innerHeight >= wanted;
      if (fits || performance.now() > giveUp) scrollTo(0, wanted);
      else frame = requestAnimationFrame(go);
    };
    go();
    return () => cancelAnimationFrame(frame);
  }, [address]);
}
