export default {render({model, el}) {
  el.textContent = "← → step, ↑ ↓ cause";
  el.style.cssText = "opacity:.72;font-size:12px;line-height:32px;white-space:nowrap;margin:0 8px 0 2px";
  const attach = (tries) => {
    const root = el.closest(".ae-browser");
    if (!root) return tries && setTimeout(attach, 100, tries - 1);
    root.tabIndex = 0;
    root.style.outline = "none";
    root.addEventListener("focusin", (event) => (event.target.dataset.lmSuppressShortcuts = "true"));
    root.addEventListener("keydown", (event) => {
      const own = event.target.matches("input, select") && !event.target.closest(".ae-causes");
      if (own || !event.key.startsWith("Arrow") || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      event.stopPropagation();
      if (!event.target.closest(".ae-causes")) root.focus({preventScroll: true});
      model.send({key: event.key});
    });
  };
  attach(600);
}};
