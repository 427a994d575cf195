// A patient export that was picked by mistake must not leave this machine.
for (const input of document.querySelectorAll("[data-most-bytes]")) {
  input.addEventListener("change", () => {
    const [file] = input.files;
    const most = Number(input.dataset.mostBytes);
    let problem = "";
    if (file && !/\.toml(\.txt)?$/i.test(file.name)) problem = "Choose a study file, whose name ends in .toml.";
    else if (file?.size > most) problem = `A study file holds at most ${most.toLocaleString("en")} bytes.`;
    input.setCustomValidity(problem);
    input.reportValidity();
  });
}
