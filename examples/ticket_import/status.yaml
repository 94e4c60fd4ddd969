projections:
  import_status:
    source_events:
      [IMPORT_STARTED, TICKET_PARSED, SHOW_MATCHED, IMPORT_COMPLETED, IMPORT_FAILED, IMPORT_TIMED_OUT, IMPORT_RESET]
    target: { table: import_status, primary_key: [import_id] }
    fields:
      import_id: TEXT
      user_id: TEXT
      status: TEXT
      artist: TEXT
      reason: TEXT
      attempts: INT
      updated_at: TIMESTAMP
    derive:
      import_id: event.entity_id
      user_id: entity.user_id
      status: entity._tmp.import_flow.status
      artist: entity._tmp.import_flow.artist
      reason: entity._tmp.import_flow.reason
      attempts: entity.attempts
      updated_at: event.ts
    indexes:
      - columns: [user_id]

queries:
  imports:
    description: Imports by user or status, or all of them
    from: import_status
    input:
      user_id: { type: string }
      status: { type: string }
    fields: [import_id, status, artist, reason, attempts]
    where:
      user_id: { eq: input.user_id }
      status: { eq: input.status }
    order_by: { import_id: asc }
    limit: 100
