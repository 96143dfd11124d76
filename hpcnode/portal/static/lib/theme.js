// Light, dark, or as the system has it.

const KEY = "hpcnode.theme";

export function chosenTheme() {
  return localStorage.getItem(KEY) ?? "system";
}

export function applyTheme(theme = chosenTheme()) {
  localStorage.setItem(KEY, theme);
  document.documentElement.dataset.theme = theme;
}

/** What a variable of base.css comes to now. A canvas cannot read the variable itself. */
export function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}
