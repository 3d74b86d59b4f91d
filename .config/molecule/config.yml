---
prerun: false
ansible:
  cfg:
    connection:
      pipelining: true
  env:
    KUBEREMEDY_HOME: ${MOLECULE_EPHEMERAL_DIRECTORY}/state
  playbooks:
    create: ../common/create.yml
    destroy: ../common/destroy.yml
