// The one place that names the view library: Preact, with htm for its templates.

export * from "../vendor/htm/standalone.module.js";
