model_list:
  - model_name: ensemble
    litellm_params:
      model: topla/my-ensemble  # After "topla/" comes the saved ensemble's folder.

litellm_settings:
  custom_provider_map:
    - provider: topla
      custom_handler: topla_lc.proxy.provider

router_settings:
  num_retries: 0  # Members retry their own calls. A retry here would buy the whole vote again.

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
