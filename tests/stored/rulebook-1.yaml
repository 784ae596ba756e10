format: 1
policy:
  forbidden:
  - kind: default
    tool: refund_*
    argument: amount
    because: Finance decides.
  permitted:
  - {}
  obligatory:
  - tool: ping
    arguments:
      loud: true
    because: Monitoring.
  error_pattern: ^Oops
  reach: 0.5
  probe_every: 10
  block_repeats: false
rules:
# To call book, the length of `items` plus 2 times the sum of `items[].price` must be less than the `left` that get_quota last gave.
- kind: precondition
  tool: book
  require:
    left:
      plus:
      - count: items
      - product:
        - value: 2
        - sum:
            argument: items[].price
    must_be: less than
    right:
      result: get_quota
      at: left

# A call of cancel sets the `status` of `order_id` to "cancelled".
- kind: sets
  tool: cancel
  field: status
  of: order_id
  to:
    value: cancelled

# To do file_ticket, call open_ticket, then assign.
- kind: method
  tool: file_ticket
  description: Open a ticket and assign it.
  parameters:
    subject: string
  steps:
  - tool: open_ticket
    arguments:
      subject:
        argument: subject
  - tool: assign
    arguments:
      ticket_id:
        result: open_ticket
        at: id

# A call of find, which does not exist, goes to search.
- kind: rename_tool
  tool: find
  to: search

# In order, `items[].count` is sent as an integer.
- kind: coerce
  tool: order
  argument: items[].count
  to: integer

# In order, `gift` is false if it is left out.
- kind: default
  tool: order
  argument: gift
  value: false
  status: pending

# A reply of order that starts with "Sorry" is an error.
- kind: error_reply
  tool: order
  starts_with: Sorry

# In order, `code` is sent in upper case.
- kind: normalise
  tool: order
  argument: code
  to: upper case
  status: shadow

# To call order, `quantity` must be at least 1 and at most 10.
- kind: range
  tool: order
  argument: quantity
  at_least: 1
  at_most: 10

# To call pay, either log_in must have succeeded for the same `user` or `card_id` must be a value from an earlier result.
- kind: precondition
  tool: pay
  require:
    any_of:
    - called: log_in
      same:
        user: name
    - seen: card_id
      via: list_cards

# In search, `filter.q` is renamed to `query`.
- kind: rename_argument
  tool: search
  old: q
  new: query
  inside: filter
  learned_from: 'Error: no q'

# To call ship, when `day` is after 1 days from now, the last change to `order_id` must not be cancel.
- kind: precondition
  tool: ship
  require:
    when:
      left:
        argument: day
      must_be: more than
      right:
        days_from_now: 1.0
    then:
      not_after: cancel
      of: order_id

# To call withdraw, `amount` must be at most the `balance` of `account_id`.
- kind: precondition
  tool: withdraw
  require:
    left:
      argument: amount
    must_be: at most
    right:
      field: balance
      of: account_id
      via: get_account
