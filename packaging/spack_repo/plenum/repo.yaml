repo:
  namespace: plenum
  api: v2.0
