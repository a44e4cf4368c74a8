// Runs before the first paint, so that a dark page never flashes white.
document.documentElement.dataset.scripted = "";
document.documentElement.dataset.theme = localStorage.getItem("onward-theme") ?? "";
