actions:
  START_IMPORT:
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
      user_id: { type: string, required: true }
      file: { type: string, required: true }
    preflight:
      rules:
        - name: only_from_idle
          when: { expr: "entity._tmp.import_flow.step != 0" }
          then: [{ op: reject, code: WRONG_SAGA_STATE, message: This import has already started }]
    core:
      rules:
        - name: record_upload
          then:
            - { op: set, path: /user_id, value: intent.user_id }
            - { op: set, path: /file, value: intent.file }
            - { op: add, path: /attempts, value: 1 }
    side_effects:
      rules:
        - name: announce
          then: [{ op: emit, event_type: IMPORT_STARTED, payload: { file: intent.file } }]

  REPORT_PARSED:
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
      artist: { type: string, required: true }
    side_effects:
      rules:
        - name: announce
          then: [{ op: emit, event_type: TICKET_PARSED, payload: { artist: intent.artist } }]

  REPORT_MATCH:
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
      show_id: { type: string, description: Left out if no show matched }
    side_effects:
      rules:
        - name: announce
          then:
            - op: if
              expr: intent.show_id != null
              then: [{ op: emit, event_type: SHOW_MATCHED, payload: { show_id: intent.show_id } }]
              else: [{ op: emit, event_type: IMPORT_FAILED, payload: { reason: No show matched } }]

  REPORT_ENRICHED:
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
    side_effects:
      rules:
        - name: announce
          then: [{ op: emit, event_type: IMPORT_COMPLETED }]

  FAIL_IMPORT:
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
      reason: { type: string, required: true }
    side_effects:
      rules:
        - name: announce
          then: [{ op: emit, event_type: IMPORT_FAILED, payload: { reason: intent.reason } }]

  RESET_IMPORT:
    description: A corrective intent. Writing the saga's object opens an ended saga again.
    state: ticket_import
    entity_id_expr: intent.import_id
    input:
      import_id: { type: string, required: true }
    preflight:
      rules:
        - name: only_after_failure
          when: { expr: "entity._tmp.import_flow.status != 'failed'" }
          then: [{ op: reject, code: NOT_FAILED, message: Only a failed import can be reset }]
    core:
      rules:
        - name: back_to_idle
          then:
            - { op: set, path: /_tmp/import_flow, value: { step: 0, status: idle } }
            - { op: emit, event_type: IMPORT_RESET }
