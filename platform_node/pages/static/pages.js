// Every page works without this script. It adds the Print button, and clears an unattended screen.

for (const button of document.querySelectorAll("[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => print());
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));

// A patient must not stay on a ward's shared screen once the session has ended. Asking does not prolong it.
setInterval(async () => {
  const reply = await fetch("/patients", { method: "HEAD", headers: { "Kinhash-Poll": "1" } }).catch(() => null);
  if (reply?.status === 401) location.replace("/login");
}, 60000);
