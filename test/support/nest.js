import { Controller, Module, Req } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ExpressAdapter } from "@nestjs/platform-express";

/** Applies decorators as the compiler would. Each method takes the request. */
export function nestController(decorators, methods, name = "Routes") {
  const controller = { [name]: class {} }[name];
  for (const [method, [handler, ...methodDecorators]] of Object.entries(methods)) {
    controller.prototype[method] = Object.defineProperty(handler, "name", { value: method });
    const descriptor = Object.getOwnPropertyDescriptor(controller.prototype, method);
    for (const decorate of methodDecorators) decorate(controller.prototype, method, descriptor);
    Req()(controller.prototype, method, 0);
  }
  for (const decorate of [Controller(), ...decorators]) decorate(controller);
  return controller;
}

export function nestApp(metadata, adapter = new ExpressAdapter()) {
  class App {}
  Module(metadata)(App);
  return NestFactory.create(App, adapter, { logger: false, abortOnError: false });
}
