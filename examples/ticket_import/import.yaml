state:
  ticket_import:
    entity_key: import_id
    description: One uploaded ticket, on its way to being matched to a show
    fields:
      - { name: user_id, type: string }
      - { name: file, type: string }
      - { name: attempts, type: int, default: 0 }

sagas:
  import_flow:
    state: ticket_import
    state_path: _tmp/import_flow
    steps:
      - name: idle
        set: { step: 0, status: idle }
      - name: parsing
        on: IMPORT_STARTED
        set: { step: 1, status: parsing }
        timeout: { after: 10m, emit: IMPORT_TIMED_OUT }
      - name: matching
        on: TICKET_PARSED
        from: [parsing]
        set: { step: 2, status: matching, artist: event.payload.artist }
        timeout: { after: 10m, emit: IMPORT_TIMED_OUT }
      - name: enriching
        on: SHOW_MATCHED
        from: [matching]
        set: { step: 3, status: enriching, show_id: event.payload.show_id }
        timeout: { after: 10m, emit: IMPORT_TIMED_OUT }
      - name: complete
        on: IMPORT_COMPLETED
        from: [enriching]
        set: { step: 4, status: complete }
        end: true
      - name: failed
        on: IMPORT_FAILED
        from: [parsing, matching, enriching]
        set: { step: -1, status: failed, reason: event.payload.reason }
        end: true
      - name: timed_out
        on: IMPORT_TIMED_OUT
        set: { step: -1, status: failed, reason: No progress for 10 minutes }
        end: true
