export type { AdminHandler, AdminOptions } from "./admin.js";
export type { AlertOptions } from "./alerts.js";
export { createMonitor, type Monitor, type MonitorOptions } from "./monitor.js";
