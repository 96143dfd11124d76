// Loads the portal, or says why it cannot. This alone needs no library.

import("./app.js").catch((error) => {
  console.error(error);
  const message = document.body.appendChild(document.createElement("main"));
  message.setAttribute("role", "alert");
  message.textContent = "The portal's scripts did not load. Reload the page. If that does not help, "
    + "the browser may be too old, or the installation may lack them: the portal's log says so at its start.";
});
