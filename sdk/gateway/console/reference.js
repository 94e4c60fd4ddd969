// The gateway's OpenAPI document as a page.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { card, cells, disclosure, heading, table } from "./widgets.js";

const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
const nameOf = (reference) => reference.split("/").pop();
const schemaOf = (part) => part?.content?.["application/json"].schema;

function typeText(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.anyOf) return schema.anyOf.map(typeText).join(" | ");
  if (schema.type === "array") return `[${typeText(schema.items ?? {})}]`;
  return schema.format ?? schema.type ?? "any JSON";
}

function fields(rows) {
  const row = ([name, schema, required]) => h("tr", null, cells(
    h("code", null, name),
    h("code.muted", null, typeText(schema)),
    [required ? "Required. " : schema.default != null && `Default ${JSON.stringify(schema.default)}. `, prose(schema.description)]));
  return table(["Name", "Type", ""], rows.map(row));
}

function properties(schema, isInput) {
  return fields(Object.entries(schema.properties).map(([name, each]) => [name, each, isInput && schema.required.includes(name)]));
}

function operationBody(operation, schemas) {
  const body = schemaOf(operation.requestBody);
  const answer = ([status, response]) => h("tr", null, cells(
    h("code", null, status), h("code.muted", null, response.content && typeText(schemaOf(response))), response.description));
  return h("div.more", null,
    h("p", null, prose(operation.description)),
    operation.parameters && [h("h3", null, "Parameters"), fields(operation.parameters.map((each) => [each.name, each.schema, each.required]))],
    body?.$ref && [h("h3", null, "Body"), properties(schemas[nameOf(body.$ref)], true)],
    h("h3", null, "Answers"),
    table(["Status", "Type", ""], Object.entries(operation.responses).map(answer)));
}

function sections({ paths, components: { schemas } }) {
  const opened = new Set();
  const operations = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, each]) => ({ ...each, method, path })));
  const call = (each) => disclosure(opened, each.operationId,
    [h("span.badge.method", { "data-tone": each.method === "get" ? "busy" : "good" }, each.method.toUpperCase()), h("code", null, each.path), h("span.grow.muted", null, prose(each.description))],
    () => operationBody(each, schemas));
  const type = ([name, schema]) => disclosure(opened, name, h("code", null, name), () => h("div.more", null, h("p", null, prose(schema.description)), properties(schema, false)));
  return [
    [...Map.groupBy(operations, (each) => each.tags[0])].map(([tag, group]) => card(tag, null, h("div.list", null, group.map(call)))),
    card("Types", null, h("div.list", null, Object.entries(schemas).sort(([a], [b]) => a.localeCompare(b)).map(type))),
  ];
}

export function referencePage() {
  const content = h("div.stack.reference");
  get("openapi.json").then(sections, (error) => h("p.problem", null, error.message)).then((made) => fill(content, made));
  return [heading("HTTP API", prose("Bodies are JSON. The OpenAPI document for generating a client is at `/api/openapi.json`.")), content];
}
