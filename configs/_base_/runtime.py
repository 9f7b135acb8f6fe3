env_cfg = dict(
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    # A machine without GPUs falls back to gloo.
    dist_cfg=dict(backend='nccl'),
)
runner_type = 'mmdicattn.Runner'
randomness = dict(seed=0)
log_level = 'INFO'
load_from = None
resume = False

# Our hooks are default_hooks, so that a config's own custom_hooks do not
# replace them.
default_hooks = dict(
    checkpoint_fit=dict(type='mmdicattn.CheckpointFitHook'),
    code_error=dict(type='mmdicattn.CodeErrorHook'),
    data_check=dict(type='mmdicattn.DataCheckHook'),
    exact_resume=dict(type='mmdicattn.ExactResumeHook'),
    finite_loss=dict(type='mmdicattn.FiniteLossHook'),
    merge_param_groups=dict(type='mmdicattn.MergeParamGroupsHook'),
    resume_check=dict(type='mmdicattn.ResumeCheckHook'),
    resume_schedule=dict(type='mmdicattn.ResumeScheduleHook'),
    safe_stop=dict(type='mmdicattn.SafeStopHook'),
    work_dir_guard=dict(type='mmdicattn.WorkDirHook'),
)

optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', weight_decay=0.05),
    clip_grad=dict(max_norm=1.0),
    paramwise_cfg=dict(
        # This covers biases, norms, and Dic-Attn's atom weights and scale.
        flat_decay_mult=0.0,
        custom_keys=dict(
            dictionary=dict(decay_mult=0.0),
            pos_embed=dict(decay_mult=0.0),
            cls_token=dict(decay_mult=0.0),
            cls_emb=dict(decay_mult=0.0),
        ),
    ),
)
