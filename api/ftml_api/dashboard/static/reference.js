// Swagger UI, authorised with the tab's session if it has one or a link's key earns one.

import { session, signIn } from "./core/session.js";

await signIn().catch(() => false);
const page = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  onComplete: () => session() && page.preauthorizeApiKey("token", session()),
});
