// The dialog that saves a batch's rows.

import { isAbort } from "../../lib/api.js";
import { busyButton, h } from "../../lib/dom.js";
import { counted, size, withoutEnding } from "../../lib/format.js";
import { download } from "../../lib/transfer.js";
import { datasetOf, hasChecks, hasEnded, isLabelled, nameOf } from "../../parts/batch-facts.js";
import { openDialog } from "../../parts/dialogs.js";
import { field, readFields } from "../../parts/fields.js";
import { errorSlot, notice } from "../../parts/notices.js";

const FORMATS = { jsonl: "JSONL", json: "JSON", csv: "CSV", tsv: "TSV", xlsx: "Excel", parquet: "Parquet" };
const APOSTROPHE_NOTE =
  "In CSV and TSV, text that begins with =, +, - or @ gets an apostrophe in front, so that a spreadsheet does not " +
  "run it. JSONL, JSON and Parquet keep every cell exact.";

export function stemOf(batch) {
  return withoutEnding(nameOf(batch)) || batch.id;
}

export function openDownloads(path, batch) {
  const stem = stemOf(batch);
  const errors = errorSlot();
  const status = h("p.muted.slot", { role: "status" });
  const closed = new AbortController();
  const options = [
    ["dataset", hasChecks(batch) || batch.recipe ? "Accepted rows" : "All rows"],
    ...(hasConversations(batch) ? [["chat", "Conversations, for fine-tuning"]] : []),
    ["rejected", "Rejected and failed rows, with reasons"],
  ];
  const schemaColumns = field("flag", "schema_columns", "A column for each field of a JSON answer", {
    checked: Boolean(datasetOf(batch).response_format?.json_schema),
  });
  const dropCutOff = field("flag", "drop_cut_off", "Count cut-off answers as rejected");
  const keepCutOff = field("flag", "keep_cut_off", "Keep cut-off answers", {
    hint: "A conversation has no column to mark them, so by default they are left out.",
  });
  const contents = field("choice", "rows", "Contents", { options, onchange: ({ target }) => offerFor(target.value) });
  const splits = batch.recipe?.splits ?? [];
  const named = splits.map(({ name, value, rows }) => [name, `${value || "Empty"} (${counted(rows, "row")})`]);
  const split = field("choice", "split", "Split", { options: [...named, ["", "All in one file"]] });
  const choices = h("div.stack", contents, split, schemaColumns, dropCutOff, keepCutOff);
  let ofCard = splits.length ? { output: `${stem}.out.jsonl` } : {}; // it names the files that were saved last
  const reportBy = field("text", "by", "Group the report by a column", { placeholder: "optional" });
  offerFor("dataset");

  function offerFor(rows) {
    split.hidden = rows === "rejected" || splits.length === 0;
    schemaColumns.hidden = rows === "chat" || Boolean(batch.recipe) || isLabelled(batch) || isOfVectors(batch);
    dropCutOff.hidden = rows !== "rejected";
    keepCutOff.hidden = rows !== "chat";
  }

  async function save(route, query, filename) {
    errors.show(null);
    status.textContent =
      "The service is writing the file. A large batch takes a while; closing this stops the download.";
    try {
      await download(
        `${path}/${route}`,
        query,
        filename,
        closed.signal,
        (bytes) => (status.textContent = `Received ${size(bytes)}…`),
      );
      status.textContent = `Saved ${filename}`;
    } catch (error) {
      status.textContent = "";
      if (!isAbort(error)) errors.show(error);
    }
  }

  function saveRows(format) {
    const query = { format, ...readFields(choices) };
    const chosen = splits.find(({ name }) => name === query.split);
    const name = `${stem}.${query.rows === "dataset" ? "out" : query.rows}`;
    if (!chosen) return save("export", query, `${name}.${format}`);
    ofCard = { output: `${name}.${format}`, format, of_chat: query.rows === "chat", keep_cut_off: query.keep_cut_off };
    return save("export", { ...query, split: chosen.value }, `${name}.${chosen.name}.${format}`);
  }

  const button = (label, action) => busyButton("button", label, action);
  const dialog = openDialog(
    "Download",
    !hasEnded(batch) && notice("info", "The batch has not ended. You get the rows so far, in input order."),
    choices,
    h(
      "div.formats",
      Object.entries(FORMATS).map(([format, label]) => button(label, () => saveRows(format))),
    ),
    h("small", APOSTROPHE_NOTE),
    button("Manifest: model, settings and counts", () => save("manifest", {}, `${stem}.manifest.json`)),
    batch.recipe && button("Dataset card, for Hugging Face", () => save("card", ofCard, `${stem}.card.md`)),
    (batch.recipe || batch.dataset) && [
      reportBy,
      button("Report: charts and sample rows", () => save("report", readFields(reportBy), `${stem}.report.html`)),
    ],
    status,
    errors.element,
  );
  dialog.addEventListener("close", () => closed.abort());
}

function isOfVectors({ endpoint }) {
  return endpoint === "/v1/embeddings";
}

/** A recipe has them in a column of that name, or as the prompts and answers of a first step with `details`. */
function hasConversations(batch) {
  const { request, input } = batch.settings;
  if (!request.recipe) return !batch.recipe && !isOfVectors(batch);
  const { output, steps } = request.recipe;
  const { details = [], when } = steps[0].generate ?? steps[0].decide ?? {};
  if ((details === true || details.length > 0) && !when) return true;
  const made = steps.flatMap((step) => [...Object.keys(step.set ?? {}), Object.values(step)[0]?.into]);
  return Boolean(output?.messages) || (output?.columns ?? [...input.columns, ...made]).includes("messages");
}
