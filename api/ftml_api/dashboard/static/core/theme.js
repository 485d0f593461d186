// Light or dark: the system's theme, unless the other was chosen.

import { shared } from "./shared.js";

const system = matchMedia("(prefers-color-scheme: dark)");
const usual = () => (system.matches ? "dark" : "light");

export const theme = shared();

function apply() {
  theme.set(localStorage.getItem("theme") ?? usual());
  document.documentElement.style.colorScheme = theme.get();
}

export function switchTheme() {
  const other = theme.get() === "dark" ? "light" : "dark";
  if (other === usual()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  apply();
}

system.addEventListener("change", apply);
addEventListener("storage", apply);
apply();
